"""Turn database tables into event streams, and apply such streams to other databases."""

# Not typing's own flag, since importing that module would slow `streamer --help`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from streamer.api import Event, Report, StreamerError, events, run

__all__ = ["Event", "Report", "StreamerError", "events", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("streamer.api"), name)
