"""The mechanisms that find changed rows, written against the Source port."""
