"""Copes with a broker that refuses a message, or that moves runs to added partitions."""
