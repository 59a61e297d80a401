"""Turns results into rows, counts and sentences."""
