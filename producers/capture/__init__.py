"""Patches that record what an agent does, and answer it in replay. One file a library."""
