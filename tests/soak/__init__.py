"""Concurrent writers and random faults against real servers. `make soak` runs it."""
