"""Time, memory and storage of a `for_each` at two sizes, each run in a process of its own, on an embedded journal.

In the case `numbers`, an item reads only itself. In the case `rows`, each item's check also reads `x.limit`, and `x`
holds all the rows, of 100 bytes each.

Run it as `python -m ops.bench.fan_out`. To measure one case at one size, add them: `rows 1000`.
"""

import json
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from interlock.contracts.values import Json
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
NUMBERS = """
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
ROWS = """
version: 1
workflow: fan
intent: {owner: bench, objective: Double each row's number.}
inputs: {x: {schema: {type: object}}}
capabilities: [double]
steps:
  - {id: all, for_each: "${x.rows}", max: 10000, concurrency: 50, collect: "${one}",
     do: [{id: one, call: double, with: {n: "${item.n}"}, checks: {within: self <= x.limit}}]}
  - end: "${sum(all)}"
acceptance: {doubled: output == size(x.rows) * (size(x.rows) - 1)}
"""
CASES = {"numbers": NUMBERS, "rows": ROWS}


def inputs(case: str, size: int) -> dict[str, Json]:
    if case == "numbers":
        return {"numbers": list(range(size))}
    return {"x": {"limit": 2 * size, "rows": [{"n": n, "text": "x" * (84 - len(str(n)))} for n in range(size)]}}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "linux" else 1024**2)


def stored_mb(folder: Path) -> float:
    """Returns the size of the journal's records and blobs, without SQLite's own overhead."""
    [file] = folder.rglob("*.db")
    query = "SELECT (SELECT total(length(data)) FROM records) + (SELECT total(length(data)) FROM blobs)"
    with closing(sqlite3.connect(file)) as database:
        return float(database.execute(query).fetchone()[0]) / 1e6


async def measure(case: str, size: int, folder: Path) -> dict[str, float]:
    (folder / "tools.py").write_text(TOOLS)
    (folder / "interlock.yaml").write_text(SETTINGS)
    async with Client(folder) as client:
        await client.run(CASES[case], inputs(case, 1))
        before_mb, started_at = peak_mb(), time.perf_counter()
        run = await client.run(CASES[case], inputs(case, size))
        if run.output != size * (size - 1):
            raise SystemExit(f"the run went wrong: {run.error}")
        figures = {"seconds": time.perf_counter() - started_at, "added_mb": peak_mb() - before_mb}
    return figures | {"stored_mb": stored_mb(folder)}


def main() -> None:
    if sys.argv[1:]:
        with TemporaryDirectory() as folder:
            print(json.dumps(uvloop.run(measure(sys.argv[1], int(sys.argv[2]), Path(folder)))))
        return
    for case in CASES:
        commands = ([sys.executable, __file__, case, str(size)] for size in SIZES)
        small, large = (json.loads(subprocess.check_output(command)) for command in commands)
        for key in small:
            ratio = large[key] / small[key]
            print(f"{case}, {key}: {small[key]:.2f} at 1,000, {large[key]:.2f} at 10,000, {ratio:.1f} times")


if __name__ == "__main__":
    main()
