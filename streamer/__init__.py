"""Turn database tables into event streams, and apply such streams to other databases."""
