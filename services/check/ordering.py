"""Orders the steps of a concurrent group, by their reads, their writes and their `after` lists."""

from interlock.contracts import spec as s
from interlock.services.check import nesting
from interlock.services.check.analysis import Facts


def predecessors(group: list[Facts]) -> dict[str, list[str]]:
    """Maps each step to the steps that must be verified before it starts.

    The group then gives the same result as if its steps ran one at a time, in the order in which they are written.
    """
    members = {facts.step.id for facts in group}
    last_writer: dict[str, str] = {}
    readers: dict[str, list[str]] = {}
    order: dict[str, list[str]] = {}
    for facts in group:
        step, reads = facts.step, facts.reads
        assert isinstance(step, s.ValueStep) and step.id
        written = nesting.artifact(step) or ""
        before = [last_writer[name] for name in (*reads, written) if name in last_writer]
        before += [*readers.pop(written, ()), *(other for other in step.after if other in members)]
        order[step.id] = list(dict.fromkeys(before))
        for name in reads:
            if name != written:
                readers.setdefault(name, []).append(step.id)
        last_writer[written] = step.id
    return order
