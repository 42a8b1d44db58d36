"""How a name that a user typed finds the catalog's spelling."""

from collections.abc import Collection


def match_name(wanted: str, known: Collection[str]) -> str | None:
    """The exact name, else the only one that differs in letter case alone."""
    if wanted in known:
        return wanted
    alike = [name for name in known if name.casefold() == wanted.casefold()]
    return alike[0] if len(alike) == 1 else None
