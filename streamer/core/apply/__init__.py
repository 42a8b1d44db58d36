"""What applying decides: how events are read, planned, judged and accounted for."""
