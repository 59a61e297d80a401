"""Two runs side by side, or a run and its replay."""
