"""Commands that start, stop and check the local stack and the set-up."""
