"""Text files, workbooks and Access databases, each read through a temporary copy in SQLite."""
