"""Which partitions an applier's `topics` mean."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from streamer.core.records import Partition


def matches(topic: str, patterns: Collection[str]) -> bool:
    return any(topic == pattern or fnmatchcase(topic, pattern) for pattern in patterns)


def matching_partitions(topics: Mapping[str, int], patterns: Collection[str]) -> frozenset[Partition]:
    return frozenset(
        Partition(topic, number)
        for topic, count in topics.items()
        if matches(topic, patterns)
        for number in range(count)
    )
