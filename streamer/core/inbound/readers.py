"""A reader turns one field's value, which is not null, into our form."""

from collections.abc import Callable

from streamer.core.rows import Value

Reader = Callable[[Value], Value]

# What a reader raises for a value of the wrong shape.
MISFITS = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError)


class UnclearError(Exception):
    """A value has several readings. The message says what would settle it."""


def each(read: Reader | None) -> Reader | None:
    """The reader of an array, of any depth, whose elements `read` takes."""
    if read is None:
        return None

    def read_array(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(read_array, value))
        return None if value is None else read(value)

    return read_array
