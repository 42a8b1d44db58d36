"""Finding %%EIO_LAST_POLL%% in a user's query. The SQL itself is cut, and never regenerated."""

import re

from streamer.core.errors import ConfigError

_PLACEHOLDER = "%%EIO_LAST_POLL%%"
_BARE = re.compile(_PLACEHOLDER, re.IGNORECASE)
_LIMIT = re.compile(r"\b(LIMIT \d+|FETCH (FIRST|NEXT) \d+ ROWS? ONLY)$", re.IGNORECASE)
# As long as the placeholder and a single token in every dialect, so offsets carry over.
_STAND_IN = "_" * 2 + "eio_last_poll" + "_" * 2


def split_query(sql: str, dialect: str | None) -> tuple[str, ...]:
    """The text between the placeholders, without a final semicolon. `dialect` is sqlglot's name for it."""
    import sqlglot  # takes a third of a second, and only queries need it
    from sqlglot import TokenType

    try:
        tokens = sqlglot.tokenize(_BARE.sub(_STAND_IN, sql), read=dialect)
    except sqlglot.TokenError:
        raise ConfigError("The `query` has a quote or a comment that never ends.", "Close it.") from None
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens or any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise ConfigError("A `query` must be exactly one statement.", "Write one SELECT.")

    pieces, start = [], 0
    for token in tokens:
        if token.text == _STAND_IN and _BARE.search(sql, token.start, token.end + 1):
            pieces.append(sql[start : token.start])
            start = token.end + 1
    ending = " ".join(sql[token.start : token.end + 1] for token in tokens[-5:])
    # It was a batch size. We page the query ourselves, and a limit that ended inside a tie would hide rows.
    if pieces and (limit := _LIMIT.search(ending)):
        del tokens[-len(limit[0].split()) :]
    return (*pieces, sql[start : tokens[-1].end + 1])
