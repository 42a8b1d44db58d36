"""What the runtime asks of a source, a log and a target."""
