"""Time and memory of a `for_each` over 1,000 and 10,000 items, each in a process of its own, on an embedded journal.

Run it as `python -m ops.bench.fan_out`.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from interlock.services.client import Client

SIZES = (1000, 10_000)
TOOLS = """
from interlock.contracts import Toolbox
tools = Toolbox()
@tools.read("double")
async def double(n: int) -> int:
    return 2 * n
"""
SETTINGS = "tools: [{python: tools.py}]\npolicy: [{name: all, allow: '*'}]\n"
SPEC = """
version: 1
workflow: fan
intent: {owner: bench, objective: Double each number.}
inputs: {numbers: {schema: {type: array, items: {type: integer}}}}
capabilities: [double]
steps:
  - {id: all, for_each: "${numbers}", max: 10000, concurrency: 50, collect: "${one}",
     do: [{id: one, call: double, with: {n: "${item}"}}]}
  - end: "${sum(all)}"
acceptance: {doubled: output == 2 * sum(numbers)}
"""


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "linux" else 1024**2)


async def measure(size: int, folder: Path) -> dict[str, float]:
    (folder / "tools.py").write_text(TOOLS)
    (folder / "interlock.yaml").write_text(SETTINGS)
    async with Client(folder) as client:
        await client.run(SPEC, {"numbers": [1]})
        before_mb, started_at = peak_mb(), time.perf_counter()
        run = await client.run(SPEC, {"numbers": list(range(size))})
        if run.output != size * (size - 1):
            raise SystemExit(f"the run went wrong: {run.error}")
        return {"seconds": time.perf_counter() - started_at, "added_mb": peak_mb() - before_mb}


def main() -> None:
    if sys.argv[1:]:
        with TemporaryDirectory() as folder:
            print(json.dumps(uvloop.run(measure(int(sys.argv[1]), Path(folder)))))
        return
    small, large = (json.loads(subprocess.check_output([sys.executable, __file__, str(size)])) for size in SIZES)
    for key in small:
        print(f"{key}: {small[key]:.2f} at 1,000, {large[key]:.2f} at 10,000, {large[key] / small[key]:.1f} times")


if __name__ == "__main__":
    main()
