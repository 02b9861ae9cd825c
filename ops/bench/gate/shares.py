"""What became of an arm's runs."""

import math
from dataclasses import dataclass
from typing import Literal

from interlock.contracts.values import Json
from interlock.contracts.views import Run

Grade = Literal["right", "person", "wrong"]

GRADES: dict[Grade, str] = {"right": "Right", "person": "Sent to a person", "wrong": "Wrong and delivered"}
_Z_95 = 1.959964


@dataclass(frozen=True)
class Tokens:
    total: int
    reinjection: int
    """The run's intent, in every call. Repairs have it too, so the two overlap."""
    repair: int


@dataclass(frozen=True)
class Arm:
    grades: tuple[Grade, ...]
    tokens: Tokens

    def count(self, grade: Grade) -> int:
        return self.grades.count(grade)


@dataclass(frozen=True)
class Comparison:
    name: str
    off: Arm
    on: Arm

    @property
    def arms(self) -> dict[str, Arm]:
        return {"off": self.off, "on": self.on}


def grade(run: Run, expected: Json) -> Grade:
    """A run that ends in any other way is a fault of the measurement, and must not pass for a result."""
    if run.status == "succeeded":
        return "right" if run.output == expected else "wrong"
    if run.tasks:
        return "person"
    raise RuntimeError(f"{run.run} is {run.status}: {run.error.message if run.error else run.waiting_for}")


def wilson(count: int, total: int) -> tuple[float, float]:
    """The 95% score interval of a share."""
    centre = count + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4)
    return max(0.0, (centre - spread) / (total + _Z_95**2)), min(1.0, (centre + spread) / (total + _Z_95**2))
