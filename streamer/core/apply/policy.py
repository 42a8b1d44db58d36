"""What follows each conflict and error."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from streamer.core.errors import DataError, TruncationError


class Fault(StrEnum):
    INSERT_EXISTS = "insert_exists"
    UPDATE_MISSING = "update_missing"
    DELETE_MISSING = "delete_missing"
    TRUNCATION = "truncation"
    DATA_ERROR = "data_error"
    TABLE_ERROR = "table_error"


class Action(StrEnum):
    IGNORE = "ignore"
    INSERT = "insert"
    UPDATE = "update"
    LOG = "log"
    SUSPEND = "suspend"
    STOP = "stop"


HALTS = frozenset({Action.SUSPEND, Action.STOP})
MENDS = frozenset({Action.INSERT, Action.UPDATE})

# Escalation counts faults in these groups. Truncations belong to none.
Group = Literal["conflicts", "data_errors", "table_errors"]
GROUPS: Mapping[Fault, Group] = {
    Fault.INSERT_EXISTS: "conflicts",
    Fault.UPDATE_MISSING: "conflicts",
    Fault.DELETE_MISSING: "conflicts",
    Fault.DATA_ERROR: "data_errors",
    Fault.TABLE_ERROR: "table_errors",
}
Tally = Mapping[Group, int]


class Escalation(NamedTuple):
    after: int
    action: Action


@dataclass(frozen=True)
class Policy:
    actions: Mapping[Fault, Action]
    escalations: Mapping[Group, Escalation] = field(default_factory=dict)
    table_retries: int = 3
    constraint_wait: float = 300.0

    @cached_property
    def may_stop(self) -> bool:
        return Action.STOP in {*self.actions.values(), *(action for _, action in self.escalations.values())}

    def for_replay(self) -> "Policy":
        """A person is at work on events that were counted before, so nothing halts, escalates or waits."""
        actions = {fault: Action.LOG if action in HALTS else action for fault, action in self.actions.items()}
        return Policy(actions, constraint_wait=0)

    def escalation(self, fault: Fault, tally: Tally) -> Escalation | None:
        """The escalation that one more such fault reaches. `tally` counts the table's earlier ones."""
        group = GROUPS.get(fault)
        if group is None or group not in self.escalations:
            return None
        escalation = self.escalations[group]
        return escalation if tally.get(group, 0) + 1 >= escalation.after else None

    def action_for(self, fault: Fault, tally: Tally) -> Action:
        escalation = self.escalation(fault, tally)
        return escalation.action if escalation else self.actions[fault]

    def mended(self, tally: Tally) -> frozenset[Fault]:
        """The conflicts that another kind of write would resolve, were they the next."""
        return frozenset(fault for fault in self.actions if self.action_for(fault, tally) in MENDS)

    def after_table_error(self, failures: int, tally: Tally) -> Action | None:
        """What follows this many failures in a row. None means another try."""
        if failures <= self.table_retries and not self.escalation(Fault.TABLE_ERROR, tally):
            return None
        return self.action_for(Fault.TABLE_ERROR, tally)


def fault_of(error: DataError) -> Fault:
    return Fault.TRUNCATION if isinstance(error, TruncationError) else Fault.DATA_ERROR
