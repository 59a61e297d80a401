"""Finds what in a recording answers a call, and says how the two differ."""
