"""What is known about the events of one source table and schema, and about the table that they go to."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from streamer.config.appliers import TargetTableSettings
from streamer.core.apply import shape
from streamer.core.apply.batch import Route
from streamer.core.apply.bind import Binder
from streamer.core.apply.decode import Page, Stretch
from streamer.core.apply.mould import Mould
from streamer.core.apply.table import TargetTable
from streamer.core.errors import DataError
from streamer.core.inbound.debezium import Converter
from streamer.core.names import match_name
from streamer.runtime.applying.origins import Origin, key_sent


@dataclass
class Binding:
    origin: Origin
    settings: TargetTableSettings
    route: Route
    fault: DataError | None = None  # of the schema, which every event shares
    described: TargetTable | None = None
    binder: Binder | None = None
    mould: Mould | None = None  # of the binder
    seen_at: float = 0.0

    def bind(self, described: TargetTable, page: Page, stretch: Stretch) -> Binder:
        origin, decode = self.origin, self.settings.decode
        table = shape.keyed(described, self.settings.key, key_sent(origin, page, stretch))
        converter = None
        if origin.needs_converting:
            converter = Converter(stretch.schema, table.columns, decode.decimals, decode.timestamps)
        self.described, self.seen_at = described, time.monotonic()
        self.route = replace(self.route, name=str(table.name))
        self.binder = Binder(table, {column.name: column for column in origin.schema.columns}, converter)
        self.mould = None
        is_whole = self.settings.new_columns == "ignore" or all(
            match_name(name, table.columns) for name in origin.schema.names
        )
        if origin.schema.columns and is_whole:
            with suppress(ValueError):
                self.mould = Mould(self.binder, stretch.source, stretch.schema)
        return self.binder
