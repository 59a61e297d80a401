"""Replays many runs, in sealed workers or on Ray, each beside its baseline."""
