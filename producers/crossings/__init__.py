"""Keeps account of what a run did that its recording does not hold."""
