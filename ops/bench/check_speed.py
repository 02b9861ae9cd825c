"""Times parsing and compiling generated specs of 1,000 and 10,000 steps.

    python ops/bench/check_speed.py

Every step has its own expressions, and every measurement has its own process, so no cache is warm.
Imports are not timed. The targets: 1,000 steps in under a second, and 10,000 in at most twelve times that.
"""

import argparse
import multiprocessing
import time
from statistics import median

from interlock.contracts.capabilities import Capability
from interlock.contracts.settings import Settings
from interlock.services.cli.diagnostics import render_all
from interlock.services.gateway.submissions import compile_text

_HEADER = """\
version: 1
workflow: generated
intent: {owner: operations, objective: Settle many orders.}
inputs:
  ticket:
    schema: {type: object, properties: {order: {type: string}, body: {type: string}}}
    untrusted: [body]
capabilities: [orders.get, payments.send]
acceptance: {has_status: has(output.status)}
steps:
"""
_STEPS_PER_SECTION = 10
_SECTION = """\
  - id: order_#
    call: orders.get
    with: {id: "${ticket.order + '-#'}"}
    checks: {sane: self.total >= -#}
  - id: due_#
    set: {amount: "${sum(order_#.lines.map(line, line.price)) + #}", late: "${order_#.total > # * 2}"}
  - if: due_#.late && size(order_#.lines) > 1
    then:
      - id: pay_#
        effect: payments.send
        with: {id: "${order_#.id}", total: "${due_#.amount}"}
        key: "pay:#:${run.id}"
        rollback: tool
      - {id: paid_#, writes: result_#, set: "Paid ${pay_#.total}"}
    else:
      - {id: skipped_#, writes: result_#, set: "Skipped ${order_#.id.upperAscii()}"}
  - id: lines_#
    for_each: "${order_#.lines}"
    do:
      - {id: line_#, set: "${item.price * #}"}
    collect: "${line_#}"
  - if: result_#.startsWith('Skipped') && lines_#.exists(price, price < 0)
    then:
      - end: {status: refused, reason: "${result_#}"}
"""
_LINE = {"type": "object", "properties": {"sku": {"type": "string"}, "price": {"type": "integer"}}}
_ORDER = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"type": "string"}, "total": {"type": "integer"}, "lines": {"type": "array", "items": _LINE}},
}
_CATALOG = {
    "orders.get": Capability(name="orders.get", kind="read", arguments=_ORDER, result=_ORDER, authoritative=True),
    "payments.send": Capability(name="payments.send", kind="effect", arguments=_ORDER, result=_ORDER, can_undo=True),
}


def generate(steps: int) -> str:
    sections = (_SECTION.replace("#", str(index)) for index in range(steps // _STEPS_PER_SECTION))
    return _HEADER + "".join(sections) + "  - end: {status: done}\n"


def measure(steps: int) -> tuple[float, float]:
    """Returns the wall-clock seconds and the CPU seconds that checking a spec takes."""
    text, settings = generate(steps), Settings.model_validate({"policy": [{"name": "all", "allow": "*"}]})
    clock, cpu = time.perf_counter(), time.process_time()
    result = compile_text(text, _CATALOG, settings, "local")
    taken = time.perf_counter() - clock, time.process_time() - cpu
    if result.diagnostics or len(result.burden.steps) != steps + 1:
        raise RuntimeError(f"the generated spec is faulty:\n{render_all(result.diagnostics[:3], 'generated')}")
    return taken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=3, help="how many measurements to take the median of")
    repeat = parser.parse_args().repeat
    clocks = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for steps in (1_000, 10_000):
            clock_s, cpu_s = map(median, zip(*(pool.apply(measure, (steps,)) for _ in range(repeat)), strict=True))
            clocks.append(clock_s)
            print(f"{steps:>6,} steps: {clock_s:.2f} s ({cpu_s:.2f} s of CPU)")
    small, large = clocks
    met = small < 1 and large <= 12 * small
    print(f"ratio {large / small:.1f}; targets {'met' if met else 'missed'}")
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
