"""Tells which code is running, whose it is, and which of its lines made a call."""
