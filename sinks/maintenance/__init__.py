"""Keeps the tables small and quick: compaction, retention and expiry."""
