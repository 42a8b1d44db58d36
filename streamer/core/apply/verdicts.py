"""What a table's policy makes of the changes that missed."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamer.core.apply.batch import Obstacle
from streamer.core.apply.bind import Change
from streamer.core.apply.plan import Miss
from streamer.core.apply.policy import GROUPS, HALTS, MENDS, Action, Fault, Policy, Tally
from streamer.core.errors import ConstraintError, TableError

_CONFLICTS = {
    Fault.INSERT_EXISTS: ("The insert found a row with its key", "23505"),
    Fault.UPDATE_MISSING: ("The update found no row with its key", "02000"),
    Fault.DELETE_MISSING: ("The delete found no row with its key", "02000"),
}
_BEHIND = ConstraintError("An earlier event of this key is parked.")


class Verdict(NamedTuple):
    miss: Miss
    action: Action | None  # None parks the event


def judge(
    misses: Iterable[Miss], policy: Policy, tally: Tally, may_wait: Callable[[int], bool]
) -> tuple[list[Verdict], Verdict | None]:
    """The verdicts in log order, and the first that halts or is at odds with how its change was written."""
    counts = Counter(tally)
    verdicts = []
    for miss in sorted(misses, key=lambda miss: miss.change.place):
        if isinstance(miss.error, ConstraintError) and miss.change.key and may_wait(miss.change.place):
            verdicts.append(Verdict(miss, None))
            continue
        action = policy.action_for(miss.fault, counts)
        if action in HALTS or (action in MENDS) != miss.is_mended:
            return verdicts, Verdict(miss, action)
        verdicts.append(Verdict(miss, action))
        if group := GROUPS.get(miss.fault):
            counts[group] += 1
    return verdicts, None


def behind_parked(change: Change) -> Verdict:
    return Verdict(Miss(change, Fault.DATA_ERROR, _BEHIND), None)


def explained(miss: Miss) -> tuple[str, str]:
    """A message, and a SQLSTATE."""
    if miss.error:
        return miss.error.cause, miss.error.sqlstate
    message, sqlstate = _CONFLICTS[miss.fault]
    return f"{message}, {miss.change.old_key or miss.change.key}.", sqlstate


def obstacle_of(halting: Verdict, policy: Policy, tally: Tally) -> Obstacle:
    miss, group = halting.miss, None
    message = explained(miss)[0].rstrip(".") + "."
    if escalation := policy.escalation(miss.fault, tally):
        group = GROUPS[miss.fault]
        message += f" The table has reached its limit of {escalation.after} {group.replace('_', ' ')}."
    return Obstacle(miss.change.place, TableError(message), halting.action, group)
