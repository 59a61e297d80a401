"""The Kafka client set-up that the SDK, the jobs and the commands share."""
