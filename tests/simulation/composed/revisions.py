"""Revisions of a generated program, for its runs to be upgraded to."""

import json
from itertools import count
from typing import NamedTuple

from interlock.contracts.values import digest

NEW_KEY = "new-"


class Revision(NamedTuple):
    text: str
    rekeyed: frozenset
    """The ids of the payments whose keys start with `NEW_KEY`."""

    @property
    def digest(self):
        return digest(self.text.encode())


def revise(chance, text, rekeyed_share):
    """Adds blocks that no run enters, which moves the IR's nodes, handlers and paths. It may change keys too."""
    spec, numbers, rekeyed = json.loads(text), count(), set()

    def unused():
        body, then = ([{"id": f"unused{next(numbers)}", "set": 0}] for _ in range(2))
        return {"if": "amount < 0", "then": [{"try": body, "catch": [{"then": then}]}]}

    def visit(steps):
        for step in list(steps):
            blocks = [step.get("try"), step.get("do"), *step.get("parallel", {}).values()]
            for block in filter(None, [*blocks, *(each["then"] for each in step.get("catch", ()))]):
                visit(block)
            if "effect" in step and chance.random() < rekeyed_share:
                step["key"] = NEW_KEY + step["key"]
                rekeyed.add(step["id"])
            # Reads and sets run together with their neighbours, so a block between two would change their history.
            if step.keys().isdisjoint(("set", "call")) and chance.random() < 0.4:
                steps.insert(steps.index(step), unused())

    visit(spec["steps"])
    spec["steps"].insert(0, unused())
    return Revision(json.dumps(spec), frozenset(rekeyed))
