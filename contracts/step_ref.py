"""`StepRef`: which step of a run a name such as `payouts[17].pay~undo` stands for.

Events, views and the ledger store the name as text. This is the only module that knows how that text is made.

The id of a step in a called workflow starts with the calling step's id, as in `match.pay`. A name also says which item
or iteration is meant, as in `invoices[3].match.pay`. An agent's effect is named likewise: `fix.call[0].ops_restart`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

UNDO = "~undo"
CALL = "call"
"""The parent that numbers the effects that an agent proposes."""
_BRANCH = "#"
_PART = re.compile(r"(.*?)(?:\[(\d+)\])?", re.DOTALL)


class Parent(NamedTuple):
    """A loop or a step that another step runs inside.

    `position` is the number of the loop's iteration, or the index of the fan-out's item. A call of a workflow has none.
    """

    id: str
    position: int | None = None

    def __str__(self) -> str:
        return own_id(self.id) if self.position is None else f"{own_id(self.id)}[{self.position}]"


class StepRef(NamedTuple):
    """One execution of a step: its id in the spec, inside its parents, which are outermost first."""

    id: str
    parents: tuple[Parent, ...] = ()
    is_undo: bool = False

    @staticmethod
    @lru_cache(maxsize=16_384)
    def parse(name: str) -> "StepRef":
        outer, _, step = name.removesuffix(UNDO).rpartition(".")
        parents = parents_in(outer)
        return StepRef(id_within(parents, step), parents, name.endswith(UNDO))

    @property
    def name(self) -> str:
        """The step's name as it is stored, such as `payouts[17].pay`."""
        return ".".join([*map(str, self.parents), own_id(self.id)]) + (UNDO if self.is_undo else "")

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
        parents = (*self.parents, Parent(self.id, index))
        return StepRef(id_within(parents, step), parents)

    def item(self, index: int) -> str:
        """The name of the thread that runs one item of this fan-out."""
        return ".".join(map(str, (*self.parents, Parent(self.id, index))))

    def branch(self, name: str) -> str:
        """The name of the thread that runs one branch of this `parallel` step."""
        return f"{self.name}{_BRANCH}{name}"


@lru_cache(maxsize=16_384)
def parents_in(thread: str) -> tuple[Parent, ...]:
    """The parents of the steps that a thread runs. The run's own thread, `""`, has none, and a branch adds none."""
    parents: list[Parent] = []
    for part in filter(None, map(_PART.fullmatch, thread.split(".") if thread else ())):
        if _BRANCH not in part[1]:
            parents.append(Parent(id_within(parents, part[1]), None if part[2] is None else int(part[2])))
    return tuple(parents)


def id_within(parents: Sequence[Parent], step: str) -> str:
    """Returns the id in the IR of the step that its own spec calls `step`, and that runs inside `parents`."""
    call = next((parent.id for parent in reversed(parents) if parent.position is None), None)
    return called_id(call, step)


def called_id(call: str | None, step: str) -> str:
    """Returns the id of a step of the workflow that the step `call` calls, if there is such a step."""
    return f"{call}.{step}" if call else step


def own_id(step: str) -> str:
    """Returns the id that a step has in its own spec."""
    return step.rpartition(".")[2]


def generated_id(base: str, suffix: str | int) -> str:
    """Returns an id for a step that the compiler adds. The id has a `-`, so it cannot clash with an author's."""
    return f"{base}-{suffix}"
