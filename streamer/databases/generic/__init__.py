"""Any database with a SQLAlchemy dialect, as a source."""
