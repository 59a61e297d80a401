"""Sees to it that the last runs are stored, however the process ends."""
