"""Alerts on open runs and on failure rates, and their delivery to a webhook."""
