"""Rows as Debezium and Kafka Connect write them become rows in our own value forms."""
