"""Learns a detector of silent failures from labelled runs."""
