"""The rules of Siebel's EIM interface tables."""

import re

from streamer.core.errors import ConfigError
from streamer.core.selection import AnyOf, Condition, In, IsNull, Not

STATUS = "IF_ROW_STAT"
KEY = ("ROW_ID", "IF_ROW_BATCH_NUM")
_SUCCESSFUL = ("IMPORTED", "EXPORTED", "MERGED", "DELETED")
_PENDING = ("FOR_IMPORT", "FOR_MERGE", "FOR_DELETE")

_OPENING = re.compile(r"[\s,;]*\[([^:\[\]]+):")
# A literal, a quoted name or a comment hides its brackets. A lone quote is one that never ends.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|/\*.*?\*/|--[^\n]*\n|[\[\]'"`]""", re.DOTALL)


def successful(status: str) -> Condition:
    return _is_in(status, _SUCCESSFUL)


def unsuccessful(status: str) -> Condition:
    return _is_outside(status, _SUCCESSFUL)


def erroneous(status: str) -> Condition:
    return _is_outside(status, _SUCCESSFUL + _PENDING)


def _is_in(status: str, values: tuple[str, ...]) -> Condition:
    return In((status,), [(value,) for value in values])


def _is_outside(status: str, values: tuple[str, ...]) -> Condition:
    return AnyOf((IsNull(status), Not(_is_in(status, values))))


def parse_filter(text: str) -> list[tuple[str, str]]:
    """Each table and clause of `[TABLE:clause][TABLE:clause]`."""
    found, start = [], 0
    while text[start:].strip():
        opening = _OPENING.match(text, start)
        if opening is None:
            raise _malformed("has no [TABLE: at", text[start:])
        end = _closing(text, opening.end())
        if not (clause := text[opening.end() : end].strip()):
            raise _malformed("has no clause in", text[start : end + 1])
        found.append((opening[1].strip(), clause))
        start = end + 1
    return found


def _closing(text: str, start: int) -> int:
    depth = 1  # SQL has brackets of its own, as in ARRAY[1] or [a name]
    for token in _TOKEN.finditer(text, start):
        if token[0] in "'\"`":
            raise _malformed("has a quote that never ends at", text[token.start() :])
        depth += {"[": 1, "]": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    raise _malformed("has no closing bracket after", text[start:])


def _malformed(fault: str, rest: str) -> ConfigError:
    return ConfigError(
        f"`filter` {fault} {rest.strip()[:40]!r}.", "Write [TABLE:WHERE clause], once for each table."
    )
