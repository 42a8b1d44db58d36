"""Comparing a table in the source, the log and the target. Each write gave its row a new `version`."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Verdict:
    """What is wrong, each as a place and a row's id."""

    lost: list = field(default_factory=list)
    repeated: list = field(default_factory=list)
    changed: list = field(default_factory=list)

    @property
    def is_clean(self):
        return not (self.lost or self.repeated or self.changed)

    def check(self, table, source, events, target, applied=()):
        """`events` are in each key's order. `applied` has the id and version of each write to the target."""
        log = {}
        for event in events:
            if event["op"] != "d":
                log[event["after"]["id"]] = event["after"]
            elif log.pop(event["before"]["id"], None) is None:
                self.repeated.append((f"{table} in the log", event["before"]["id"]))
        sent = [(event["after"]["id"], event["after"]["version"]) for event in events if event["after"]]
        for place, rows, writes in (("log", log, sent), ("target", _by_id(target), applied)):
            self._compare(f"{table} in the {place}", _by_id(source), rows, writes)

    def _compare(self, place, source, rows, writes):
        self.repeated += [(place, key) for (key, _), times in Counter(writes).items() if times > 1]
        for key in sorted({*source, *rows}):
            right, found = source.get(key), rows.get(key)
            if right is None or found is None or right["version"] != found["version"]:
                self.lost.append((place, key))
            elif right["note"] != found["note"]:
                self.changed.append((place, key))


def _by_id(rows):
    return {row["id"]: row for row in rows}
