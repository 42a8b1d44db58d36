"""The queue mechanism: select, emit, then acknowledge in the source."""
