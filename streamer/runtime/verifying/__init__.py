"""Compares what a poller reads with what an applier wrote, and mends the differences."""
