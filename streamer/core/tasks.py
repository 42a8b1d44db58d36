"""The kinds of work that a config describes."""

from typing import Literal

Kind = Literal["poller", "applier", "chain"]


def label_of(kind: Kind, name: str) -> str:
    """A task's name among all kinds, since a poller and an applier may share one."""
    return f"{kind}/{name}"
