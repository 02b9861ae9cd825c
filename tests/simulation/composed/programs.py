"""Random workflows that nest calls, branches, loops and interrupts, with what the checkers must know of each step."""

import json
import re
from dataclasses import dataclass, field
from itertools import count

from tests.simulation.policies import Need

SIGNALS = ("go", "stop", "halt", "quit")
ESCALATED_ROLE = "director"
DRAIN = "drain"
_DEEPEST = 4
_INPUTS = {"amount": {"schema": {"type": "integer"}}, "tag": {"schema": {"type": "string"}}}
_PATIENT = {"timeout": "5s", "retry": {"attempts": 4, "backoff": "2s"}}
_LEAVES = {"pay": 7, "wait": 2, "sleep": 1, "ask": 2, "read": 1, "undo": 3}
_NESTS = {"block": 5, "fork": 3, "each": 3, "loop": 1, "sub": 3}


@dataclass(eq=False)
class Step:
    """A step of a generated workflow. Its id is unique among all the workflows of one program."""

    id: str
    kind: str
    around: tuple
    """The steps that it lies inside, outermost first. A step in a `catch` is not inside that `try`."""
    body: list = field(default_factory=list)
    catch: list = field(default_factory=list)
    times: int = 1
    """How many items or iterations it has."""
    concurrency: int = 1
    signals: tuple = ()
    after_s: float | None = None
    """When a block is interrupted, or an approval is escalated."""
    need: Need | None = None
    targets: tuple = ()

    @property
    def blocks(self):
        return [each for each in self.around if each.kind == "block"]


def places(name):
    """The loops and calls in the name of a step or a thread, each with its position. A call's is empty."""
    return dict(re.findall(r"((?:each|loop|sub)\d+)(?:\[(\d+)\])?", name))


def lies_within(name, outer):
    """Whether a step or thread is in every item, iteration and call that `outer` is in."""
    return places(outer).items() <= places(name).items()


class Program:
    """A workflow, and those that it calls. It ends by taking every signal that is left, so none can vanish unseen."""

    def __init__(self, chance, capability, weights, approved_share, size):
        self._chance, self._capability, self._weights = chance, capability, _LEAVES | _NESTS | weights
        self._approved_share, self._numbers, self._left = approved_share, count(1), size
        self.steps, self.callees = {}, {}
        self.root = self._new("block", ())
        listed = [{"id": "unseen", "writes": "outcome", "set": "finished"}, self._block(self.root, "tag", [])]
        self.text = self._spec("trial", [*listed, _DRAIN, {"end": "${outcome}"}])

    def step(self, name):
        """The step that a stored name stands for, or None if the checkers have no use for it."""
        return self.steps.get(name.removesuffix("~undo").rpartition(".")[2])

    def _spec(self, workflow, steps):
        return json.dumps(
            {
                "version": 1,
                "workflow": workflow,
                "intent": {"owner": "tests", "objective": "Be simulated."},
                "inputs": _INPUTS,
                "capabilities": [self._capability, "count.up"],
                "steps": steps,
                "acceptance": {"ends": "output != null"},
            }
        )

    def _new(self, kind, around):
        step = Step(f"{kind}{next(self._numbers)}", kind, around)
        return self.steps.setdefault(step.id, step)

    def _list(self, into, around, tag, undoable):
        """Returns some steps. `tag` names the artifact that tells this pass from others, and `undoable` is added to."""
        listed = []
        for _ in range(self._chance.choice((1, 2, 2, 3))):
            may_nest = len(around) < _DEEPEST and self._left > 1
            kinds = [kind for kind in self._weights if (may_nest or kind in _LEAVES) and (undoable or kind != "undo")]
            [kind] = self._chance.choices(kinds, [self._weights[kind] for kind in kinds])
            into.append(step := self._new(kind, around))
            self._left -= 1
            made = getattr(self, f"_{kind}")(step, tag, undoable)
            listed += made if isinstance(made, list) else [made]
            if self._left <= 0:
                break
        return listed

    def _inside(self, step, tag, undoable):
        return self._list(step.body, (*step.around, step), tag, undoable)

    def _lasting(self, step):
        """Returns a task's timers. One that reminds also expires, so that the schedule can go quiet."""
        chance, timers = self._chance, {}
        if chance.random() < 0.4:
            timers |= {"remind": "7s", "expires": "40s"}
        if chance.random() < 0.5:
            step.after_s = chance.choice((1, 5))
            timers["escalate"] = {"after": f"{step.after_s}s", "role": ESCALATED_ROLE}
        return timers

    def _pay(self, step, tag, undoable):
        chance = self._chance
        undoable.append(step.id)
        approval = {"amend": {"amount": "self > 0 && self <= args.amount"}}
        if chance.random() < self._approved_share:
            step.need = Need("finance", chance.choice((1, 1, 2)))
            approval |= {"role": "finance", "count": step.need.count} | self._lasting(step)
        use = {"effect": self._capability, "with": {"amount": "${amount}"}, "key": f"{step.id}-${{{tag}}}"}
        options = {"rollback": "tool", "approval": approval, "labels": {"paid": "${self.amount}"}}
        return {"id": step.id} | use | options | _PATIENT

    def _free_signals(self, step, most):
        """Picks signals that no block around the step takes, as the compiler requires."""
        free = [name for name in SIGNALS[1:] if not any(name in block.signals for block in step.blocks)]
        return tuple(self._chance.sample(free, min(most, len(free))))

    def _wait(self, step, tag, undoable):
        step.signals = ("go", *self._free_signals(step, self._chance.choice((0, 1))))
        timeout = {"timeout": "20s"} if self._chance.random() < 0.2 else {}
        return {"id": step.id, "wait": {"signal": list(step.signals) if step.signals[1:] else "go"}} | timeout

    def _sleep(self, step, tag, undoable):
        waits = ({"for": "3s"}, {"for": "${string(amount / 20) + 's'}"}, {"until": "${now() + duration('9s')}"})
        return {"id": step.id, "wait": self._chance.choice(waits)}

    def _ask(self, step, tag, undoable):
        return {"id": step.id, "ask": {"role": "finance", "question": "Go on?"} | self._lasting(step)}

    def _read(self, step, tag, undoable):
        return {"id": step.id, "call": "count.up", "with": {"n": 1}, "checks": {"counted": "self.n > 0"}} | _PATIENT

    def _undo(self, step, tag, undoable):
        """The steps on either side show in the journal when the undo began and ended."""
        names = self._chance.sample(undoable, min(len(undoable), self._chance.choice((1, 2, 4))))
        step.targets = tuple(self.step(name) for name in names)
        return [self._mark("before", step), {"undo": names}, self._mark("after", step)]

    def _mark(self, kind, step):
        mark = self.steps[f"{kind}_{step.id}"] = Step(f"{kind}_{step.id}", kind, step.around, targets=(step,))
        return {"id": mark.id, "set": 0}

    def _block(self, step, tag, undoable):
        chance, interrupt = self._chance, {}
        step.signals = self._free_signals(step, chance.choice((0, 1, 1, 1, 2)))
        if step.signals:
            interrupt["signal"] = list(step.signals)
        if not step.signals or chance.random() < 0.2:
            step.after_s = chance.choice((1, 4, 12, 40))
            interrupt["after"] = f"{step.after_s}s"
        body = self._inside(step, tag, undoable)
        while step is self.root and self._left > 0:
            body += self._inside(step, tag, undoable)
        then = [self._mark("caught", step)]
        if step is self.root:
            then.append({"id": "seen", "writes": "outcome", "set": "${error.applied}"})
        if chance.random() < 0.6:
            then += self._list(step.catch, step.around, tag, undoable)
        # No step raises `low_confidence`, so with that code the interrupt goes uncaught.
        codes = chance.choice(({}, {}, {"codes": ["interrupted"]}, {"codes": ["low_confidence"]}))
        return {"try": body, "interrupt": interrupt, "catch": [codes | {"then": then}]}

    def _fork(self, step, tag, undoable):
        before, branches = list(undoable), {}
        for name in "abc"[: self._chance.choice((2, 2, 3))]:
            own = list(before)
            branches[name] = self._inside(step, tag, own)
            undoable += own[len(before) :]
        return {"parallel": branches}

    def _repeated(self, step, tag, undoable):
        own = f"tag{next(self._numbers)}"
        return [{"id": own, "set": f"${{{tag}}}-${{loop.index}}"}, *self._inside(step, own, undoable)]

    def _each(self, step, tag, undoable):
        step.times, step.concurrency = self._chance.choice(((2, 1), (2, 1), (2, 2), (3, 1), (3, 2)))
        options = {"for_each": list(range(step.times)), "as": f"of_{step.id}", "concurrency": step.concurrency}
        return {"id": step.id, "do": self._repeated(step, tag, undoable)} | options

    def _loop(self, step, tag, undoable):
        step.times = 2
        return {"id": step.id, "while": "loop.index < 2", "max": 2, "do": self._repeated(step, tag, undoable)}

    def _sub(self, step, tag, undoable):
        own = []
        self.callees[step.id] = self._spec(step.id, [*self._inside(step, "tag", own), {"end": "done"}])
        undoable += [step.id, *(f"{step.id}.{name}" for name in own)] if own else []
        return {"id": step.id, "workflow": step.id, "with": {"amount": "${amount}", "tag": f"${{{tag}}}"}}


_DRAIN = {
    "try": [{"while": "true", "max": 200, "do": [{"id": DRAIN, "wait": {"signal": list(SIGNALS)}, "timeout": "1s"}]}],
    "catch": [{"codes": ["budget_exceeded"], "then": [{"id": "drained", "set": 0}]}],
}
