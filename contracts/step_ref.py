"""`StepRef`: which step of a run a name such as `payouts[17].pay~undo` stands for.

Events, views and the ledger store the name as text. This is the only module that knows how that text is made.
"""

import re
from functools import lru_cache
from typing import NamedTuple

UNDO = "~undo"
_PART = re.compile(r"(.*?)(?:\[(\d+)\])?", re.DOTALL)


class Parent(NamedTuple):
    """A loop or a step that another step runs inside.

    `position` is the number of the loop's iteration, or the index of the fan-out's item.
    """

    id: str
    position: int | None = None

    def __str__(self) -> str:
        return self.id if self.position is None else f"{self.id}[{self.position}]"


class StepRef(NamedTuple):
    """One execution of a step: its id in the spec, inside its parents, which are outermost first."""

    id: str
    parents: tuple[Parent, ...] = ()
    is_undo: bool = False

    @staticmethod
    @lru_cache(maxsize=16_384)
    def parse(name: str) -> "StepRef":
        outer, _, step = name.removesuffix(UNDO).rpartition(".")
        return StepRef(step, parents_in(outer), name.endswith(UNDO))

    @property
    def name(self) -> str:
        """The step's name as it is stored, such as `payouts[17].pay`."""
        return ".".join([*map(str, self.parents), self.id]) + (UNDO if self.is_undo else "")

    @property
    def is_generated(self) -> bool:
        """Whether the compiler made the id up. An author's id cannot hold a `-`."""
        return "-" in self.id

    @property
    def undo(self) -> "StepRef":
        """The step that rolls this effect back."""
        return self._replace(is_undo=True)

    @property
    def original(self) -> "StepRef":
        """The effect that this undo rolls back, or else this step itself."""
        return self._replace(is_undo=False)

    def child(self, step: str, index: int | None = None) -> "StepRef":
        """A step that runs inside this one, or inside its item `index`."""
        return StepRef(step, (*self.parents, Parent(self.id, index)))

    def item(self, index: int) -> str:
        """The name of the thread that runs one item of this fan-out."""
        return ".".join(map(str, (*self.parents, Parent(self.id, index))))


@lru_cache(maxsize=16_384)
def parents_in(thread: str) -> tuple[Parent, ...]:
    """The parents of the steps that a fan-out item's thread runs. The run's own thread, `""`, has none."""
    parts = filter(None, map(_PART.fullmatch, thread.split(".") if thread else ()))
    return tuple(Parent(part[1], None if part[2] is None else int(part[2])) for part in parts)


def generated_id(base: str, suffix: str | int) -> str:
    """Returns an id for a step that the compiler adds. The id has a `-`, so it cannot clash with an author's."""
    return f"{base}-{suffix}"
