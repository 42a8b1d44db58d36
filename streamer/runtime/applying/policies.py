"""From an applier's settings to the policy and the name of each of its tables."""

from streamer.config.appliers import ApplierSettings, Policies, TargetTableSettings
from streamer.core.apply.policy import Action, Escalation, Fault, Group, Policy


def table_settings(
    settings: ApplierSettings, topic: str, namespace: str | None, table: str
) -> TargetTableSettings:
    """`tables` may name a source table with its schema or without, or by its topic."""
    return settings.for_table(*([f"{namespace}.{table}"] if namespace else []), table, topic)


def policy_of(settings: Policies) -> Policy:
    conflicts, data, table = settings.conflicts, settings.data_errors, settings.table_errors
    actions = {
        Fault.INSERT_EXISTS: conflicts.insert_exists,
        Fault.UPDATE_MISSING: conflicts.update_missing,
        Fault.DELETE_MISSING: conflicts.delete_missing,
        Fault.TRUNCATION: data.truncation,
        Fault.DATA_ERROR: data.other,
        Fault.TABLE_ERROR: table.action,
    }
    groups: tuple[Group, ...] = ("conflicts", "data_errors", "table_errors")
    limits = zip(groups, (conflicts.escalate, data.escalate, table.escalate), strict=True)
    return Policy(
        {fault: Action(action) for fault, action in actions.items()},
        {group: Escalation(limit.after, Action(limit.action)) for group, limit in limits if limit},
        table.retries,
        settings.constraint_wait,
    )
