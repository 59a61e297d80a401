"""Captures HTTP clients, one file a client."""
