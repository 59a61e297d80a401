"""The fleet page: rates, releases, causes and lag."""
