"""Logging, metrics, health and the status page."""
