"""Replays that go on live from a chosen step."""
