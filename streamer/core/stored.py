"""The base of every value that outlives a process."""

from typing import ClassVar, Self

import msgspec

from streamer.core.errors import UserError, newer_format


class _Versioned(msgspec.Struct):
    format: int
    value: msgspec.Raw


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """JSON with a format version. A subclass raises `FORMAT` when older releases would misread it."""

    FORMAT: ClassVar[int] = 1

    def to_bytes(self) -> bytes:
        return msgspec.json.encode({"format": self.FORMAT, "value": self})

    @classmethod
    def from_bytes(cls, data: bytes, what: str) -> Self:
        """`what` names the value in an error, such as "The position of poller 'orders'"."""
        try:
            stored = msgspec.json.decode(data, type=_Versioned)
            if stored.format > cls.FORMAT:
                raise newer_format(what, stored.format, cls.FORMAT)
            return msgspec.json.decode(stored.value, type=cls)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{what} cannot be read ({error}). It was left untouched.",
                "Check that nothing but Streamer writes to its state.",
            ) from None
