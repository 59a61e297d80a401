"""Reads what a run's steps say, and names the cause of its failure."""
