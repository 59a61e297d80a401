"""Puts a patch on a library when the program imports it."""
