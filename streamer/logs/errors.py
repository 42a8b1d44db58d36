"""The errors that both logs raise, in the same words."""

from streamer.core.errors import FencedError, UnavailableError


def fenced(owner: str) -> FencedError:
    return FencedError(f"Another process has claimed {owner!r}.")


def spent(owner: str) -> UnavailableError:
    return UnavailableError(f"An earlier write of {owner!r} to the log did not finish.")
