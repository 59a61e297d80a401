"""Replayed cohorts and proofs."""
