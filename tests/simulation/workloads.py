"""The specs that are run."""

import json
from functools import cache

from tests.simulation.policies import Need
from tests.support.engine import spec

FAILS_ITS_CHECK = 115
# The approval that the spec asks for on the steps with each id.
NEEDS = {"approved": Need("finance"), "paired": Need("finance", 2), "apart": Need("finance", separate=True)}


def _approved(step, key):
    role, count, separate = NEEDS[step]
    approval = json.dumps({"role": role, "count": count, "separate": separate, "expires": "50s"})
    return f'{{id: {step}, PAY, key: "{key}", approval: {approval}}}'


_EFFECT = (
    'effect: CAPABILITY, with: {amount: "${amount}"}, rollback: tool, timeout: 5s, retry: {attempts: 4, backoff: 2s}, '
    f'checks: {{fair: "preview.total != {FAILS_ITS_CHECK}"}}'
)
SHAPES = {
    "plain": "[{id: paid, PAY, key: a}, end: done]",
    "approval": f"[{_approved('approved', 'a')}, end: done]",
    "two approvers": f"[{_approved('paired', 'a')}, end: done]",
    "a separate approver": f"[{_approved('apart', 'a')}, end: done]",
    "escalating to finance": "[{id: paid, PAY, key: a}, end: done]",
    "escalating": """
        - id: outer
          try:
            - {id: paid, PAY, key: a, confirm: {usual: self.amount == 100}, on_error: {
                tool_error: escalate, transient_tool_error: escalate, effect_conflict: escalate}}
          catch: [then: [end: caught]]
        - end: done
    """,
    "by hand": "[{id: paid, PAY, key: a, on_error: {effect_unknown: escalate}}, wait: {for: 15s}, end: done]",
    "fan-out": """
        - {id: each, for_each: [a, b, c], concurrency: 2, do: [{id: paid, PAY, key: "${item}"}]}
        - end: done
    """,
    "fan-out with approvals": f"""
        - {{id: each, for_each: [b, a], do: [{_approved("approved", "${item}")}]}}
        - end: done
    """,
    "undo": """
        - try:
            - {id: first, PAY, key: a}
            - {id: second, PAY, key: b}
            - {id: verdict, set: "${first.amount}", checks: {never: self < 0}}
          catch: [then: [undo: [second, first], end: undone]]
        - end: done
    """,
    "failing": "[{id: paid, PAY, key: a}, {if: paid.amount > 0, then: [fail: later]}, end: done]",
    "lingering": "[{id: paid, PAY, key: a}, wait: {for: 30s}, end: done]",
    "hurried": "[{id: paid, PAY, key: a}, {id: more, PAY, key: b}, end: done]",
}
# Each read is given what the one before it answered.
READ_BEFORE = {"two": "one", "three": "two"}
_READ = "call: count.up, timeout: 5s, retry: {attempts: 3, backoff: 1s}, checks: {counted: self.n > 0}, with:"
_ONE, _TWO, _THREE = (
    f'{{id: {step}, {_READ} {{n: "${{{given}}}"}}}}'
    for step, given in (("one", "amount"), ("two", "one.n"), ("three", "two.n"))
)
READING_SHAPES = {
    "reads": f"[{_ONE}, {_TWO}, {_THREE}, end: done]",
    "hurried reads": f"[{_ONE}, {_TWO}, {_THREE}, end: done]",
    "reads around a payment": f"[{_ONE}, {{id: paid, PAY, key: a}}, {_TWO}, {_THREE}, end: done]",
    "reads around a wait": f"[{_ONE}, wait: {{for: 3s}}, {_TWO}, {_THREE}, end: done]",
    "reads in a fan-out": f"[{{id: each, for_each: [a, b], concurrency: 2, do: [{_ONE}, {_TWO}]}}, end: done]",
}
_HURRIED = {"telemetry": {"budget": {"time": "4s"}}, "on_error": {"budget_exceeded": "escalate"}}
_SECTIONS = {
    "hurried": _HURRIED,
    "hurried reads": _HURRIED,
    "escalating to finance": {"escalation": {"role": "finance"}},
}


def escalation_role(shape):
    return _SECTIONS.get(shape, {}).get("escalation", {}).get("role")


@cache
def spec_text(shape, capability):
    steps = (SHAPES | READING_SHAPES)[shape].replace("PAY", _EFFECT.replace("CAPABILITY", capability))
    return json.dumps(spec(steps, inputs={"amount": {"schema": {"type": "integer"}}}, **_SECTIONS.get(shape, {})))
