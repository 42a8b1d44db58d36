"""How far back a source's open transactions may reach, from one probe after another."""

import math

from streamer.core.probe import Probe

UNKNOWN = 0.0  # as a start time: it may be older than anything


class Writers:
    """A transaction began after the last probe that did not list it. That is all we can know of its age."""

    def __init__(self, since: dict[str, float], probed_at: float) -> None:
        self.since = since
        self.probed_at = probed_at
        self.unread_since = -math.inf  # the start of the oldest one whose rows may have shown since a re-read
        self.oldest: str | None = None  # words for the oldest open one

    def observe(self, probe: Probe) -> None:
        if probe.now < self.probed_at:  # the clock was set back, so no earlier reading can be trusted
            self.since, self.probed_at = {}, UNKNOWN
        ended = [start for writer, start in self.since.items() if writer not in probe.writers]
        # One may also have begun and ended between the two probes.
        self.unread_since = min(self.unread_since, self.probed_at, *ended)
        earliest = min(self.since.values(), default=self.probed_at)
        self.since = {
            writer: self.since.get(writer, earliest if writer in probe.ageless else self.probed_at)
            for writer in probe.writers
        }
        self.probed_at = probe.now
        self.oldest = probe.writers[min(self.since, key=self.since.__getitem__)] if self.since else None

    @property
    def ended_until(self) -> float:
        """Every transaction that began before this time has ended."""
        return min(self.since.values(), default=self.probed_at)

    def mark_read(self) -> None:
        self.unread_since = math.inf
