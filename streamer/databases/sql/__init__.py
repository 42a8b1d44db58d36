"""What all SQL engines share."""
