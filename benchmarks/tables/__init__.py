"""The size of the tables, and how fast they are read."""
