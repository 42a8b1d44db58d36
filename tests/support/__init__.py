"""The plumbing that tests share."""
