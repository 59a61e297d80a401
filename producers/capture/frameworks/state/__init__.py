"""Captures what frameworks keep between runs: checkpoints, stores, sessions and caches."""
