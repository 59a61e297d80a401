"""The speed and the memory of the stream job and the sink."""
