"""Values and decisions, with no I/O."""
