"""Makes tool steps of frameworks' tools, one file a framework, and captures their state."""
