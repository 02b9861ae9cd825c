"""Mutation fuzzer for the spec loader, the compiler, the diagrams, and the expression and template readers.

    python ops/fuzz.py --seconds 600
    python ops/fuzz.py --replay 1234

A case depends only on its seed. Any exception other than InterlockError is a finding, and so is a slow case.
"""

import argparse
import faulthandler
import json
import random
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

from interlock.contracts import documents
from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import templates
from interlock.contracts.errors import InterlockError
from interlock.contracts.library import Library, WorkflowText
from interlock.contracts.settings import Settings
from interlock.contracts.values import require_storable
from interlock.services.authoring.graph import mermaid
from interlock.services.cli.diagnostics import render_all
from interlock.services.console import diagram
from interlock.services.gateway.submissions import compile_text

SLOW_CPU_S = 2.0
SPEC = """\
version: 1
workflow: fuzzed
intent: {owner: ops, objective: Use every step., task: "For ${t.id}", constraints: [Café]}
inputs:
  t:
    schema: &order
      type: object
      required: [id]
      $defs: {n: {anyOf: [{type: integer}, {type: "null"}]}}
      properties: {id: {type: string}, n: {$ref: "#/$defs/n"}, note: {type: string}, xs: {type: array, items: {}}}
    untrusted: [note]
    fresh: {as_of: run.started_at, max_age: 1h30m}
capabilities: [get, {name: pay, scope: args.id != ''}]
steps:
  - {id: a, call: get, with: {id: "${t.id}"}, schema: *order, fallback: {id: x}, on_error: {tool_error: degrade}}
  - {id: b, set: {n: 0, xs: [1, 2.5]}, after: [a], checks: {e: {call: get, with: {id: x}, min: 0.5}}}
  - while: b.n < 3
    max: 5
    do:
      - {id: c, writes: b, set: "${merge(b, {'n': b.n + 1})}"}
  - id: d
    for_each: "${b.xs.filter(x, x > 0)}"
    as: x
    do:
      - try:
          - {id: e, effect: pay, with: {id: "${a.id}"}, key: "${run.id}:${x}", rollback: tool, approval: {role: ops}}
        catch:
          - codes: [tool_error]
            then: [{undo: [e]}, {fail: "${error.message}"}]
    collect: "${e.id}"
  - switch:
      - when: has(a.n) && size(d) > 1
        then: [{id: f, ask: {role: ops, question: "Is ${a.id} right?"}, retry: {attempts: 2}}]
    default: [{id: g, writes: f, wait: {signal: go}, timeout: 3d}]
  - if: "!f.ok"
    then: [{wait: {for: 90s}}, {end: {status: "no"}}]
  - end: {status: done}
output: {type: object, properties: {status: {enum: [done, "no"]}, n: {default: 0}}}
acceptance: {known: output.status != ''}
limits: {cyclomatic: 40, live_artifacts: 9}
telemetry: {budget: {time: 1d}, redact: [t.note], trace: {id: t.id}}
"""
CALLER = """\
version: 1
workflow: caller
intent: {owner: ops, objective: "Use calls, branches and interrupts."}
inputs:
  t:
    schema: {type: object, required: [id, due], properties: {id: {type: string}, due: {type: string, format: date}}}
capabilities: [get, {name: pay, scope: args.id != ''}]
steps:
  - {id: b, set: {n: 0, xs: [1, 2.5], at: "${now()}"}, labels: {id: "${t.id}", n: "${self.n}"}}
  - try:
      - parallel:
          left:
            - {id: a, workflow: callee, with: {t: "${t}", n: "${to_minor('1.5', 2)}"}, checks: {some: self.id != ''}}
          right:
            - {id: f, ask: {role: ops, question: Right, title: "${t.id}", remind: 1d, escalate: {after: 2d, role: cfo}}}
            - {wait: {until: "${t.due}"}}
      - {id: g, wait: {signal: [go, stop], about: "${t.id}"}, timeout: 3d}
    interrupt: {signal: [cancel], about: "${t.id}", after: 9d}
    catch:
      - codes: [interrupted]
        then: [{undo: [a.e]}, {end: {status: "${error.reason}", n: "${size(error.applied)}"}}]
  - id: d
    for_each: "${b.xs}"
    as: x
    do:
      - id: c
        workflow: callee
        with: {t: {id: "${string(x)}"}}
        fallback: {id: none}
        on_error: {tool_error: degrade}
    collect: "${c.id}"
  - if: g.name == 'stop' && f.ok
    then: [{undo: [a]}, {fail: "${from_minor(size(d), 2)}"}]
  - end: {status: done}
acceptance: {known: output.status != ''}
"""
CALLEE = """\
version: 1
workflow: callee
intent: {owner: ops, objective: Be called.}
inputs:
  t: {schema: {type: object, required: [id], properties: {id: {type: string}}}}
  n: {schema: {type: integer, default: 1}}
capabilities: [get, {name: pay, scope: args.id != 'x'}]
steps:
  - {id: a, call: get, with: {id: "${t.id}"}}
  - try: [{wait: {for: "${duration('1h')}"}}]
    interrupt: {after: 30m}
    catch: [{then: [{end: {id: late}}]}]
  - id: e
    effect: pay
    with: {id: "${t.id}", n: "${n}"}
    key: "${t.id}"
    rollback: tool
    approval: {role: ops, count: 2, remind: 1h, title: "${args.id}", amend: {n: self <= args.n}}
  - end: {id: "${e.id}", n: "${a.?n.orValue(0)}"}
output: {type: object, required: [id]}
acceptance: {named: output.id != ''}
telemetry: {redact: [a.note]}
"""
_SCHEMA = documents.load(SPEC, "invalid_spec").value["inputs"]["t"]["schema"]
CATALOG = {
    "get": Capability(name="get", kind="read", arguments=_SCHEMA, result=_SCHEMA, authoritative=True),
    "pay": Capability(name="pay", kind="effect", arguments=_SCHEMA, result=_SCHEMA, can_undo=True),
}
SETTINGS = Settings.model_validate(
    {
        "principals": {"bot": {"roles": ["ops", "cfo"]}},
        "policy": [{"name": "all", "allow": ["*"], "when": "args.id != 'y'"}],
    }
)
_SCOPE = {"t": {"id": "é", "n": None, "xs": [1, "a", {"k": 2.5}]}, "b": {"n": 2**53 - 1, "xs": [1, 2.5]}}
_NOISE = [*"{}[]:,-?&*!|>'\"#%@`\\\t\n\r \0\x85\u2028\ufeffé😀", "${", "<<: ", "*order", "---\n", "\\ud800", "9" * 30]
_VALUES: list[Any] = [None, True, False, 0, -1, 1.5, 10**15, "", "#", "a", "b", "error", "1h", "${", [], {}, [[]]]
_VALUES += ["http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"]
_ATOMS = "t t.id t.n t.xs t.note b b.n b.xs a x self loop.index 0 -1 2.5 1u 1e308 9223372036854775807 '' 'é' b'\\xff' "
_ATOMS += "'\\x00' null true [] {} int optional.none() timestamp('9999-12-31T23:59:59Z') duration('1h') .t r'}'"
_FORMS = "(§)|!§|-§|§+§|§-§|§*§|§/§|§%§|§<§|§==§|§&&§|§ in §|§?§:§|§[§]|§[?§]|§.?n|§.id|[§,§]|[?§]|{§:§}|{?§:§}|T{n:§}"
_FORMS += "|has(§.n)|§.map(x,§)|§.filter(x,§)|§.all(x,§)|§.exists_one(x,§)|§.sortBy(x,§)|§.optMap(x,§)|§.map(x,§,§)"
_FUNCTIONS = "size sum merge sorted_keys string int double type dyn timestamp duration matches orValue format split "
_FUNCTIONS += "join sort slice flatten substring replace reverse charAt math.greatest math.round optional.of value"


class Vocabulary(NamedTuple):
    """The keys, atoms and functions that mutations insert."""

    keys: list[str]
    atoms: list[str]
    functions: list[str]

    @staticmethod
    def of(specs: str, atoms: str = "", functions: str = "") -> "Vocabulary":
        keys = [
            *sorted(set(re.findall(r"[$\w]+(?=:)", specs))),
            "",
            "allOf",
            "prefixItems",
            "$schema",
            "pattern",
            "else",
        ]
        return Vocabulary(keys, f"{_ATOMS} {atoms}".split(), f"{_FUNCTIONS} {functions}".split())


_PLAIN = Vocabulary.of(SPEC)
_COMPOSED = Vocabulary.of(
    SPEC + CALLER + CALLEE,
    "now() t.due n a.id c.id g.value error.applied error.signal args.n",
    "now to_minor from_minor",
)


class Case(NamedTuple):
    """What a seed generates: a spec's file, the text of the workflow that it may call, and a template."""

    spec: bytes
    callee: str
    template: str


class Finding(NamedTuple):
    seed: int
    fault: str


def _expression(rng: random.Random, words: Vocabulary, depth: int = 3) -> str:
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(words.atoms)
    call = rng.choice(["", "§."]) + f"{rng.choice(words.functions)}({','.join('§' * rng.randrange(3))})"
    form = call if rng.random() < 0.35 else rng.choice(_FORMS.split("|"))
    return re.sub("§", lambda _: _expression(rng, words, depth - 1), form)


def _garble(rng: random.Random, text: str) -> str:
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        piece = rng.choice([rng.choice(_NOISE), "", text[other : other + rng.randrange(60)]])
        text = text[:at] + piece * rng.choice([1, 1, 1, 2, 80]) + text[at + rng.choice([0, 0, 1, 9]) :]
    return text


def _slots(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def _rearranged(rng: random.Random, text: str, words: Vocabulary) -> str:
    spec = json.loads(json.dumps(documents.load(text, "invalid_spec").value))
    for _ in range(rng.randint(1, 3)):
        slots = list(_slots(spec))
        holder, key = rng.choice(slots)
        alike = [each[at] for each, at in slots if type(each[at]) is type(holder[key])]
        source = _expression(rng, words)
        new = deepcopy(
            rng.choice([rng.choice(_VALUES), rng.choice(alike), rng.choice(alike), source, f"${{{source}}}"])
        )
        if (roll := rng.random()) < 0.15:
            del holder[key]
        elif roll > 0.4:
            holder[key] = new
        elif isinstance(holder, list):
            holder.insert(key, new)
        else:
            holder[rng.choice(words.keys)] = new
    return json.dumps(spec, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)


def case(seed: int) -> Case:
    """Half of the seeds mutate `SPEC`. The rest mutate `CALLER`, or the workflow that it calls."""
    rng = random.Random(seed)
    spec, words = (SPEC, _PLAIN) if seed // 4 % 2 else (CALLER, _COMPOSED)
    template = f"${{{_expression(rng, words)}}}"
    template = _garble(rng, template) if rng.random() < 0.3 else template
    if seed % 4 == 0:
        text = _garble(rng, spec)
        return Case(text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"])), CALLEE, template)
    if seed % 4 == 1:
        text = spec.replace("{status: done}", f"{{status: done, n: {json.dumps(template)}}}")
        return Case(text.encode(), CALLEE, template)
    mutates_callee = spec is CALLER and seed % 4 == 3
    text = _rearranged(rng, CALLEE if mutates_callee else spec, words)
    text = _garble(rng, text) if rng.random() < 0.1 else text
    return Case(spec.encode(), text, template) if mutates_callee else Case(text.encode(), CALLEE, template)


def library(caller: str, callee: str) -> Library:
    """Offers both workflows, so that a mutation can make a circle of calls."""
    return Library({"caller": WorkflowText(caller, "caller.yaml"), "callee": WorkflowText(callee, "callee.yaml")})


def attempt(seed: int) -> None:
    data, callee, template = case(seed)
    with suppress(InterlockError):
        text = documents.decode(data, "spec", "invalid_spec")
        result = compile_text(text, CATALOG, SETTINGS, "bot", library(text, callee))
        errors = [each for each in result.diagnostics if each.severity == "error"]
        assert result.report().ok != bool(errors), "a spec must give either an IR or an error"
        render_all(result.diagnostics, "spec").encode()
        if result.ir:
            mermaid(result.ir, SETTINGS, "bot")
            diagram.draw(result.ir, dict.fromkeys(result.ir.steps, "verified"))
    with suppress(InterlockError):
        require_storable(templates.render(template, _SCOPE), "expression_error", "value")


def examine(seed: int) -> Finding | None:
    started = time.process_time()
    try:
        attempt(seed)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Finding(seed, f"{type(error).__name__} at {frame.filename}:{frame.lineno}")
    return Finding(seed, "slow") if time.process_time() - started > SLOW_CPU_S else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; each later case adds one")
    parser.add_argument("--replay", type=int, help="print one case, and run it without catching anything")
    options = parser.parse_args()
    if options.replay is not None:
        print(*map(repr, case(options.replay)), sep="\n", flush=True)
        attempt(options.replay)
        return 0
    faulthandler.enable()
    started, faults = time.monotonic(), set[str]()
    for seed in count(options.seed):
        if time.monotonic() - started > options.seconds:
            break
        # A crash or hang in native code raises nothing, so the last seed printed is all that locates it.
        if seed % 1000 == 0:
            print(f"at seed {seed}", flush=True)
        faulthandler.dump_traceback_later(120, exit=True)
        if (finding := examine(seed)) and finding.fault not in faults:
            faults.add(finding.fault)
            print(f"{finding.fault}: python ops/fuzz.py --replay {seed}", flush=True)
    print(f"{seed - options.seed} cases in {time.monotonic() - started:.0f} s, {len(faults)} distinct findings")
    return int(bool(faults))


if __name__ == "__main__":
    raise SystemExit(main())
