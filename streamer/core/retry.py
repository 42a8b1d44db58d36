"""How long to wait after an environment error, and when to give up."""

import math
from dataclasses import dataclass

FOREVER = -1


@dataclass(frozen=True)
class Retry:
    max: int = FOREVER
    interval: float = 5.0
    double: bool = True
    max_interval: float = 60.0
    first_contact: float = math.inf  # the seconds for which work that has never got anywhere is retried

    def allows(self, failures: int) -> bool:
        """Whether another attempt follows this many failures in a row."""
        return self.max == FOREVER or failures <= self.max

    def delay(self, failures: int) -> float:
        """The seconds to wait after this many failures in a row, counted from 1."""
        if not self.double:
            return self.interval
        doublings = min(failures - 1, 64)  # an outage of days must not overflow a float
        return min(self.interval * 2.0**doublings, max(self.interval, self.max_interval))
