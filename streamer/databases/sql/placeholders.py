"""Filling :name in a user's SQL. A literal takes its type from where it stands, which a parameter may not."""

import re
from collections.abc import Callable, Mapping

# Where a colon means nothing. Each engine adds its own.
STANDARD = (r"'[^']*'", r'"[^"]*"', r"--[^\n]*", r"/\*.*?\*/")
WITH_BACKSLASHES = r"'(?:[^'\\]|\\.|'')*'"


def filled(sql: str, values: Mapping[str, str], quote: Callable[[str], str], *opaque: str) -> str:
    pattern = "|".join([*opaque, *STANDARD, rf"(?<![:\w]):(?P<name>{'|'.join(values)})\b"])
    return re.sub(
        pattern,
        lambda found: quote(values[found["name"]]) if found["name"] else found[0],
        sql,
        flags=re.DOTALL,
    )
