"""Asks a model a question about runs, and keeps its answers as labels."""
