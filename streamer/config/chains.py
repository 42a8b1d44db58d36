"""The settings of a chain."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from streamer.config.base import (
    Command,
    Every,
    HttpHeaders,
    RetrySettings,
    Section,
    SettingError,
    Text,
    Timeout,
    Url,
)
from streamer.core.chain import Phase, Step


class CallSettings(Section):
    """SQL, a program or an HTTP POST."""

    sql: str | None = None
    command: Command | None = None
    url: Url | None = Field(default=None, repr=False)
    headers: HttpHeaders = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(bool(kind) for kind in (self.sql, self.command, self.url)) != 1:
            raise SettingError("needs SQL, or exactly one of `command` and `url`")
        if self.headers and not self.url:
            raise SettingError("has no effect without `url`", "headers")
        return self


Call = Annotated[
    CallSettings,
    BeforeValidator(
        lambda value: {"sql": value} if isinstance(value, str) else value,
        json_schema_input_type=str | CallSettings,
    ),
]


class PhaseSettings(Section):
    """What a chain may set for all its steps, and a step for itself. A step's null switches a phase off."""

    NULL_IS_A_VALUE = ("request", "ready", "process", "applier")

    connection: str | None = None
    """Where `request` and `ready` run."""
    request: Call | None = None
    """Asks for the step's data, given :source and :request."""
    ready: str | None = None
    """A SELECT that returns a row once the data is complete."""
    applier: str | None = None
    """The applier that must commit every event before `process`."""
    process: Call | None = None
    """Runs once the data is applied."""
    timeout: Timeout = 7200.0
    """How long each phase may take."""


class StepSettings(PhaseSettings):
    source: Text
    """The data source's name, passed as :source."""
    poller: str | None = None
    """The poller that reads the data. It runs nowhere else."""

    def phases(self) -> tuple[Phase, ...]:
        work = (self.request, self.ready, self.poller or self.applier, self.process)
        return tuple(phase for phase, its in zip(Phase, work, strict=True) if its)


class ChainSettings(PhaseSettings):
    every: Every | None = None
    """A duration or a cron line. Left out, the chain is started by hand."""
    steps: tuple[StepSettings, ...] = Field(min_length=1)
    retry: RetrySettings = RetrySettings()

    def full_steps(self) -> list[StepSettings]:
        """The steps, each with what it inherits from the chain."""
        shared = {key: getattr(self, key) for key in PhaseSettings.model_fields}
        return [StepSettings.model_construct(**shared | step.given()) for step in self.steps]

    def plan(self) -> list[Step]:
        return [Step(step.source, step.phases()) for step in self.full_steps()]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, step in enumerate(self.full_steps()):
            if not step.phases():
                raise SettingError(
                    "has nothing to do. Give it a `poller`, or a `request` or `process`", "steps", index
                )
            if (step.ready or (step.request and step.request.sql)) and not step.connection:
                raise SettingError(
                    "needs a `connection`, here or on the chain, to run its SQL", "steps", index
                )
        return self
