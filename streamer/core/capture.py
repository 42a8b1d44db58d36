"""The change table that triggers fill: its name, and the shape in which every engine shows it."""

import re
from dataclasses import dataclass

import msgspec
from xxhash import xxh32_hexdigest

from streamer.core.errors import TableError
from streamer.core.names import OWN_TABLE_PREFIX
from streamer.core.queues import Acknowledgement
from streamer.core.schema import Column, TableSchema
from streamer.core.selection import Relation

FORMAT = 1  # each change carries it
# The op of a first row which says that the table's earlier rows follow, as `r`.
WHOLE_HISTORY = "h"


@dataclass(frozen=True)
class Capture:
    """The triggers of one poller on one table."""

    poller: str
    table: TableSchema
    key: tuple[str, ...]

    @property
    def name(self) -> str:
        """Of the change table, which lies beside the table. Each poller has its own."""
        readable = re.sub(r"\W", "_", self.table.table, flags=re.ASCII)[:24].lower()
        unique = xxh32_hexdigest(f"{self.poller}/{self.table.table}".encode())
        return f"{OWN_TABLE_PREFIX}changes_{readable}_{unique}"

    def side(self, side: str) -> dict[str, Column]:
        """Each column's stand-in for the "old" or "new" row in `Changes.relation`."""
        return {
            column.name: msgspec.structs.replace(column, name=f"{side}_{place}", nullable=True)
            for place, column in enumerate(self.table.columns)
        }

    def not_installed(self, fault: str = "are not installed") -> TableError:
        return TableError(
            f"The triggers on {self.table.qualified_name} {fault}.",
            f"Run `streamer triggers install {self.poller}`, or have the table's owner run what "
            f"`streamer triggers print {self.poller}` prints.",
        )


@dataclass(frozen=True)
class Changes:
    """A change table. The changes of one key are in the order of `id`.

    `relation` has the columns of `acknowledgement`, then `format`, `op` and both sides. A row whose op is
    none of r, c, u and d is acknowledged without an event.
    """

    relation: Relation
    acknowledgement: Acknowledgement
