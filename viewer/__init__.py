"""Web pages over the warehouse."""
