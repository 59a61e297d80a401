"""Commands that run until they are stopped: the stream job, the sink and the gateway."""
