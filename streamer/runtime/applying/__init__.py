"""Applies a log's events to a target, once each."""
