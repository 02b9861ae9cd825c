"""Grades runs, and computes each grade's share. An arm is one side of the comparison: gate off, or gate on."""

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
    """The tokens spent on the run's intent. Repair calls hold the intent too, so those two counts overlap."""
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
    """Grades a run. An unexpected ending is a fault in the benchmark, and must not be counted as a result."""
    if run.status == "succeeded":
        return "right" if run.output == expected else "wrong"
    if run.tasks:
        return "person"
    raise RuntimeError(f"{run.run} is {run.status}: {run.error.message if run.error else run.waiting_for}")


def wilson(count: int, total: int) -> tuple[float, float]:
    """Returns the 95% Wilson score interval of a proportion."""
    centre = count + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4)
    return max(0.0, (centre - spread) / (total + _Z_95**2)), min(1.0, (centre + spread) / (total + _Z_95**2))
