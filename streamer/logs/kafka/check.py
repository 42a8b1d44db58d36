"""What a config needs of a Kafka cluster, and which of it is missing. Nothing here changes the cluster."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import Literal

from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.transaction import EndTxnRequest

from streamer.core.errors import UserError, listing
from streamer.core.findings import Finding
from streamer.core.names import is_pattern
from streamer.logs.kafka import topics
from streamer.logs.kafka.cluster import Cluster
from streamer.logs.kafka.codes import DENIED, Code, require
from streamer.ports.log import Shelf


class Right(IntEnum):
    """Kafka's names and numbers for the operations in an ACL."""

    Read = 3
    Write = 4
    Create = 5
    DescribeConfigs = 10


async def check(
    cluster: Cluster,
    deployment: str,
    writes: Collection[str],
    reads: Collection[str],
    group_ids: Collection[str],
    claims: bool,
) -> list[Finding]:
    brokers = (await cluster.describe([])).brokers
    findings = [
        Finding("ok", f"Kafka at {cluster.options.bootstrap} answers, with {len(brokers)} broker(s).")
    ]
    findings += _needs(deployment, writes, reads, claims, cluster.options.create_topics)

    # An applier alone only reads schemas; every process posts notes.
    shelves = list(Shelf) if claims else [Shelf.NOTES]
    rights = {topics.shelf_topic(deployment, shelf): {Right.Read, Right.Write} for shelf in shelves}
    rights |= {topic: {Right.Write} for topic in writes}
    for topic in reads:
        if not is_pattern(topic):
            rights.setdefault(topic, set()).add(Right.Read)
    for topic, its in rights.items():
        try:
            findings += await _check_topic(cluster, topic, its)
        except UserError as error:
            findings.append(Finding("error", str(error)))

    # A broker looks at the ACLs before it finds that these name no member and no producer.
    for group_id in group_ids:
        if (await cluster.ask_any(HeartbeatRequest(group_id, -1, "check"))).error_code in DENIED:
            findings.append(_denied("error", [Right.Read], f"group {group_id!r}"))
    ending = EndTxnRequest(f"{deployment}._check", -1, -1, False)
    if claims and (await cluster.ask_any(ending)).error_code in DENIED:
        findings.append(_denied("error", [Right.Write], f"transactional ids that start with '{deployment}.'"))
    if writes:
        findings.append(
            Finding(
                "warning",
                "Other consumers of these topics need isolation.level=read_committed. "
                "Without it they also see the events of aborted transactions, which are repeats.",
            )
        )
    return findings


def _needs(
    deployment: str, writes: Collection[str], reads: Collection[str], claims: bool, creates: bool
) -> list[Finding]:
    prefix = f"'{deployment}.'"
    extra = [Right.DescribeConfigs, Right.Create] if creates else [Right.DescribeConfigs]
    state = listing(topics.shelf_topic(deployment, shelf) for shelf in Shelf)
    needs = [
        f"Topics {state}: 1 partition each, cleanup.policy=compact.",
        f"ACL {_names([Right.Read, Right.Write, *extra])} on topics that start with '{deployment}._state.'.",
        f"ACL Read on groups that start with {prefix}.",
    ]
    if claims:
        needs.append(f"ACL Write on transactional ids that start with {prefix}.")
    if writes:
        needs.append(f"ACL {_names([Right.Write, *extra])} on topics {listing(sorted(writes), len(writes))}.")
    if reads:
        needs.append(f"ACL Read, DescribeConfigs on topics {listing(sorted(reads), len(reads))}.")
    return [Finding("needs", need) for need in needs]


async def _check_topic(cluster: Cluster, topic: str, needed: set[Right]) -> list[Finding]:
    ((code, *_, granted),) = (await cluster.describe([topic], with_rights=True)).topics
    if code in DENIED:
        return [_denied("error", sorted(needed), f"topic {topic!r}")]
    if code == Code.UNKNOWN_TOPIC_OR_PARTITION:
        if Right.Write not in needed:
            return [Finding("warning", f"Topic {topic!r} does not exist yet. It is read once it does.")]
        await topics.create(cluster, topic, only_validate=True)
        return [] if topics.is_state_topic(topic) else [Finding("ok", f"Topic {topic!r} will be created.")]
    require(code, f"describe topic {topic!r}")
    if lacking := [right for right in sorted(needed) if not granted >> right & 1]:
        return [_denied("error", lacking, f"topic {topic!r}")]
    if not granted >> Right.DescribeConfigs & 1:
        return [_denied("warning", [Right.DescribeConfigs], f"topic {topic!r}, so its settings go unchecked")]
    topics.require_fit_settings(topic, (await topics.settings(cluster, [topic]))[topic])
    return []


def _denied(level: Literal["warning", "error"], rights: Iterable[Right], resource: str) -> Finding:
    return Finding(level, f"Kafka's ACLs do not authorize this user for {_names(rights)} on {resource}.")


def _names(rights: Iterable[Right]) -> str:
    return ", ".join(right.name for right in rights)
