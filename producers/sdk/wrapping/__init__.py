"""Wraps functions, descriptors and streams so that a listener hears how they end."""
