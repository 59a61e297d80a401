"""Captures what Python itself tells a run: the clock, randomness and ids."""
