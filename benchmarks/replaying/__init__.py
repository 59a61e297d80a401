"""How fast runs replay."""
