"""The log for one machine: one SQLite file that several processes share."""

from streamer.logs.embedded.log import EmbeddedLog

__all__ = ["EmbeddedLog"]
