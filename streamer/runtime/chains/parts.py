"""What a chain works with."""

from typing import Protocol

from streamer.config.chains import CallSettings
from streamer.config.model import Config
from streamer.ports.calls import Caller, Scripts
from streamer.ports.log import Log
from streamer.runtime.applying.applier import Applier
from streamer.runtime.polling import Poller


class Parts(Protocol):
    config: Config

    @property
    def log(self) -> Log: ...

    def poller(self, name: str) -> Poller: ...

    def applier(self, name: str) -> Applier: ...

    def scripts(self, connection: str) -> Scripts: ...

    def caller(self, settings: CallSettings, timeout: float | None) -> Caller: ...
