"""Runs schedules, from one seed on. Exits with 1 if any breaks a promise."""

import argparse
import sys
import time
from collections import Counter
from contextlib import nullcontext

from tests.simulation.broken_rules import RULES, broken
from tests.simulation.chance import RATES
from tests.simulation.composed import broken as composed
from tests.simulation.composed.schedule import ComposedSchedule
from tests.simulation.schedule import Schedule


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first schedule's; the next has the next")
    parser.add_argument("--timeline", action="store_true", help="print all that happens in each schedule")
    parser.add_argument("--break-rule", choices=RULES | composed.RULES, help="see what a rule is for")
    parser.add_argument("--failures", type=int, default=10, help="stop after this many")
    parser.add_argument("--composed", action="store_true", help="generate workflows with calls and interrupts")
    options = parser.parse_args()
    counts, passed, failed = Counter(dict.fromkeys(RATES, 0)), 0, 0
    rule = f" --break-rule {options.break_rule}" if options.break_rule else ""
    with broken(options.break_rule) if rule else nullcontext():
        for seed in range(options.seed, options.seed + options.schedules):
            replay = f"{parser.prog} --seed {seed} --schedules 1 --timeline{rule}"
            replay += " --composed" if options.composed else ""
            try:
                schedule = (ComposedSchedule if options.composed else Schedule)(seed)
            except Exception as error:
                error.add_note(f"to replay it: {replay}")
                raise
            counts.update(schedule.counts)
            if options.timeline:
                print(*schedule.timeline(), f"fingerprint {schedule.fingerprint()}", sep="\n")
            if schedule.violations:
                failed += 1
                found = (f"  {kind}: {detail}" for kind, detail in dict.fromkeys(schedule.violations))
                print(f"FAILED, to replay it: {replay}", *found, sep="\n", flush=True)
            else:
                passed += 1
            if failed == options.failures:
                break
            if (passed + failed) % 500 == 0:
                print(f"{passed} passed, {failed} failed, {time.process_time():.0f} s of CPU", flush=True)
    print("Faults injected, and (what came of them):")
    for name in sorted(counts, key=lambda name: (name.startswith("("), name)):
        print(f"{counts[name]:>10}  {name}")
    print(f"{passed} schedules passed and {failed} failed, in {time.process_time():.0f} s of CPU")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
