"""The poll loop."""

from streamer.runtime.polling.poller import Poller

__all__ = ["Poller"]
