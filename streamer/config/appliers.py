"""The settings of an applier."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, WithJsonSchema, model_validator

from streamer.config.base import (
    Command,
    Duration,
    HttpHeaders,
    Names,
    RetrySettings,
    Section,
    SettingError,
    Timeout,
    Url,
)
from streamer.core.names import match_name

Action = Literal["ignore", "log", "suspend", "stop"]
After = Annotated[int, Field(ge=1, le=10_000)]

_SEVERITY = {"update": 0, "insert": 0, "ignore": 0, "log": 1, "suspend": 2, "stop": 3}


class ConflictEscalation(Section):
    after: After
    """The conflicts in one table, counted across restarts, at which the action changes."""
    action: Literal["log", "suspend", "stop"] = "log"


class DataErrorEscalation(Section):
    after: After
    """The data errors in one table, truncations aside, at which the action changes."""
    action: Literal["log", "suspend", "stop"] = "suspend"


class TableErrorEscalation(Section):
    after: After
    """The errors of one table at which the applier stops."""
    action: Literal["stop"] = "stop"


class ConflictSettings(Section):
    insert_exists: Literal[Action, "update"] = "log"
    """When an INSERT finds its key."""
    update_missing: Literal[Action, "insert"] = "log"
    """When an UPDATE finds no row."""
    delete_missing: Action = "ignore"
    """When a DELETE finds no row."""
    escalate: ConflictEscalation | None = None


class DataErrorSettings(Section):
    truncation: Action = "log"
    """When a value is too long."""
    other: Action = "log"
    """When the target refuses a value or a row for any other reason."""
    escalate: DataErrorEscalation | None = None


class TableErrorSettings(Section):
    retries: int = Field(default=3, ge=0)
    """Attempts before the action, spaced by the retry schedule."""
    action: Literal["suspend", "stop"] = "suspend"
    escalate: TableErrorEscalation | None = None


class DecodeSettings(Section):
    """How to read Debezium events that carry no schema."""

    decimals: Literal["string", "base64"] | None = None
    timestamps: Literal["ms", "us", "ns"] | None = None


Truncate = Annotated[
    Literal["error", "ignore", "apply"],
    BeforeValidator(lambda value: {"true": "apply", "false": "error"}.get(str(value).lower(), value)),
    WithJsonSchema({"enum": ["error", "ignore", "apply", True, False]}),
]


class Policies(Section):
    """What an applier may set for all its tables, and `tables` for one."""

    conflicts: ConflictSettings = ConflictSettings()
    data_errors: DataErrorSettings = DataErrorSettings()
    table_errors: TableErrorSettings = TableErrorSettings()
    new_columns: Literal["add", "ignore", "suspend"] = "add"
    """When an event has a column that the table lacks."""
    constraint_wait: Duration = 300.0
    """How long a foreign-key or unique violation is retried before it becomes an exception."""
    truncate: Truncate = "error"
    """What a Debezium truncate event does: a table error, nothing, or empty the table."""
    decode: DecodeSettings = DecodeSettings()

    def check_escalations(self, *path: str) -> None:
        conflicts = ("insert_exists", "update_missing", "delete_missing")
        for group, cases in (("conflicts", conflicts), ("data_errors", ("other",))):
            policy = getattr(self, group)
            for case in cases if policy.escalate else ():
                action, escalated = getattr(policy, case), policy.escalate.action
                if _SEVERITY[escalated] < _SEVERITY[action]:
                    message = f"to {escalated} is milder than `{case}: {action}`. Give it `action: {action}`"
                    raise SettingError(message, *path, group, "escalate")


class TargetTableSettings(Policies):
    name: str | None = None
    """The table to write. By default the event's source table."""
    key: Names | None = None
    """The columns that identify a row. By default the event's key."""


class GroupStart(Section):
    group: str
    """Another tool's consumer group, whose offsets this applier takes over."""


Start = Annotated[
    Annotated[Literal["beginning", "now"], Tag("")] | Annotated[GroupStart, Tag(" ")],
    Discriminator(lambda value: " " if isinstance(value, dict | GroupStart) else ""),
]


class ApplierSettings(Policies):
    connection: str | None = None
    """The target's name under `connections`."""
    topics: Names
    """Names or glob patterns."""
    tables: dict[str, TargetTableSettings] = Field(default_factory=dict)
    """Settings for single tables, by the name of the event's source table."""
    start: Start = "beginning"
    """Where a new applier starts."""
    command: Command | None = None
    """In place of a table: a program that gets each event on standard input."""
    url: Url | None = Field(default=None, repr=False)
    """In place of a table: an address that gets each event in an HTTP POST."""
    headers: HttpHeaders = Field(default={}, repr=False)
    """HTTP headers for `url`."""
    timeout: Timeout = 60.0
    """How long one command or request may take."""
    retry: RetrySettings = RetrySettings()

    def for_table(self, *spellings: str) -> TargetTableSettings:
        """The policies in force for the first spelling that `tables` has, or else the applier's own."""
        shared = TargetTableSettings.model_construct(
            **{key: getattr(self, key) for key in Policies.model_fields}
        )
        names = (match_name(spelling, self.tables) for spelling in spellings)
        return next((self.tables[name].over(shared) for name in names if name is not None), shared)

    def _refuse_table_settings(self) -> None:
        sections: list[tuple[tuple[str, ...], Policies]] = [((), self)]
        for path, section in sections + [(("tables", name), table) for name, table in self.tables.items()]:
            if unfit := section.model_fields_set & (
                TargetTableSettings.model_fields.keys() - {"data_errors"}
            ):
                raise SettingError(
                    "is for tables, and has no effect on a `command` or a `url`", *path, min(unfit)
                )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(bool(target) for target in (self.connection, self.command, self.url)) != 1:
            raise SettingError("needs exactly one of `connection`, `command` and `url`")
        if self.headers and not self.url:
            raise SettingError("has no effect without `url`", "headers")
        if not self.connection:
            self._refuse_table_settings()
        self.check_escalations()
        for name in self.tables:
            self.for_table(name).check_escalations("tables", name)
        return self
