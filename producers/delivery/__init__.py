"""Takes events from the agent's threads to the spool, and from there to Kafka."""
