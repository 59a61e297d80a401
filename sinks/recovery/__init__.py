"""Gets back what did not reach the tables: dead letters, and a rebuild from Kafka."""
