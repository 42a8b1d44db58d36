"""What `streamer check` has to say about one poller, applier or chain."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    # "needs" names a grant, topic or ACL. Only "error" makes the check fail.
    level: Literal["ok", "needs", "warning", "error"]
    text: str
    blames_config: bool = False  # for an error, which then gives the exit status that a run would
