"""Commands that replay runs through code."""
