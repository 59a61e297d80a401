"""Follows a run into its threads, tasks and greenlets, and records who won each race."""
