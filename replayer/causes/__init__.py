"""Finds the step after which a run's failure was settled."""
