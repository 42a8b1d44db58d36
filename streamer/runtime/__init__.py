"""The loops, and their retries, deadlines and supervision."""
