"""Refuses an applier that would write a polled table's events back into that table."""

import re
from collections.abc import Iterator, Mapping

from streamer.config.appliers import ApplierSettings
from streamer.config.base import SettingError
from streamer.config.pollers import PollerSettings
from streamer.core.names import is_pattern
from streamer.core.patterns import matches

_LOGIN = re.compile(r"(?<=://)[^/]*@")


def is_same_database(url: str, other: str) -> bool:
    """As far as the URLs tell, whoever logs in."""
    return _LOGIN.sub("", url) == _LOGIN.sub("", other)


def refuse_circles(
    name: str, applier: ApplierSettings, pollers: Mapping[str, PollerSettings], urls: Mapping[str, str]
) -> None:
    """An old event would undo a newer change there, and a queue would never empty."""
    for poller, settings in pollers.items():
        if not applier.connection or not is_same_database(
            urls[applier.connection], urls[settings.connection]
        ):
            continue
        for table, topic in _tables_and_topics(poller, settings):
            if matches(topic, applier.topics) and not _is_renamed(applier, table, topic):
                raise SettingError(
                    f"would write the events of {table} back into the table that poller {poller!r} reads. "
                    "Give it another `connection`, or another target with `tables: {TABLE: {name: COPY}}`",
                    "appliers",
                    name,
                )


def _tables_and_topics(poller: str, settings: PollerSettings) -> Iterator[tuple[str, str]]:
    if settings.message or settings.format == "flat":
        return  # such events name no table
    topic = settings.topic or poller
    if settings.table:
        yield settings.table, topic
    for table in settings.tables or ():
        yield table, f"{topic}.{table}"


def _is_renamed(applier: ApplierSettings, table: str, topic: str) -> bool:
    """Only the catalog knows a table's other spellings, so a doubt counts as a yes."""
    bare = table.rpartition(".")[2].casefold()
    return any(
        is_pattern(table) or source == topic or source.rpartition(".")[2].casefold() == bare
        for source, target in applier.tables.items()
        if target.name
    )
