"""Rewrites each seed in `test_composed.HARM` to the first at which its broken rule is now caught.

Run `python -m tests.simulation.composed.refresh` when a change to the product has made those searches slow.
"""

import re
from pathlib import Path

from tests.simulation.broken_rules import broken
from tests.simulation.composed import test_composed
from tests.simulation.composed.schedule import ComposedSchedule
from tests.simulation.composed.themes import seeds_like

if __name__ == "__main__":
    file = Path(test_composed.__file__)
    for rule, (harm, first) in test_composed.HARM.items():
        with broken(rule):
            seed = next(seed for seed in seeds_like(first, 5000) if harm in dict(ComposedSchedule(seed).violations))
        print(rule, first, "->", seed, flush=True)
        file.write_text(re.sub(rf'("{rule}": \("{harm}", )\d+', rf"\g<1>{seed}", file.read_text()))
