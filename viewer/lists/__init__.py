"""Lists of runs: a cohort, a search, a run's relatives."""
