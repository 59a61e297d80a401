"""Groups events into runs, flags them and raises alerts. `app.py` is the job's entry point."""
