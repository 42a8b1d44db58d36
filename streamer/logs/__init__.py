"""The two logs: Kafka, and one SQLite file."""
