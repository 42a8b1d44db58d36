from abc import ABC, abstractmethod
from dataclasses import dataclass

from benchmarks.shapes import ORDERS, Shape


@dataclass(frozen=True, kw_only=True)
class Scenario(ABC):
    """One cell of the matrix. A contender is a tool's name, or a floor that the scenario runs itself."""

    name: str
    contenders: tuple[str, ...] = ("streamer",)
    shape: Shape = ORDERS
    scale: float = 1

    def rows(self, lab):
        """None where the work is not a number of rows."""
        return max(round(lab.rows * self.scale / self.shape.weight), 10)

    @abstractmethod
    async def run(self, lab, contender):
        """One checked run's figures, by the names in report.FIGURES."""
