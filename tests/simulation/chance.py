"""The random choices of one schedule, and a count of the faults that they injected."""

import random
from collections import Counter

from interlock.services.commit.crash_points import POINTS
from tests.simulation.clock import START

STORM_S = 150.0
# Each fault's highest probability, at each place where it could happen.
RATES = {
    **{f"{fault} at {point}": 0.2 for fault in ("crash", "pause", "stall") for point in POINTS},
    "crash at a write": 0.008,
    "pause at a write": 0.008,
    "graceful stop": 0.004,
    "partition": 0.004,
    "slow storage": 0.03,
    "storage error": 0.03,
    "append unknown, stored": 0.08,
    "append unknown, lost": 0.08,
    "append unknown, stored later": 0.05,
    "stale read": 0.25,
    "delivery duplicated": 0.2,
    "delivery repeated much later": 0.2,
    "delivery reordered": 0.12,
    "acknowledgement lost": 0.1,
    "request lost": 0.5,
    "request delayed": 0.5,
    "request refused": 0.3,
    "provider busy": 0.4,
    "reply lost": 0.6,
    "reply delayed": 0.4,
    "look-up fails": 0.4,
    "look-up slow": 0.5,
    "preview fails": 0.15,
    "preview slow": 0.3,
    "preview changes": 0.35,
    "rival decision": 0.6,
    "crash at a read": 0.15,
    "pause at a read": 0.15,
    "read slow": 0.4,
    "read fails": 0.2,
    "read fails its check": 0.1,
}


class Chance(random.Random):
    """A schedule's random source. It enables only some faults, since with all of them few runs would get far."""

    def __init__(self, seed, loop, rates):
        super().__init__(seed)
        self._loop, self.first_seed = loop, seed
        self.counts = Counter()
        share = self.choice((0.1, 0.3) if rates else (0.25, 0.45, 0.7))
        self._rates = {fault: most * self.uniform(0.3, 1) for fault, most in RATES.items() if self.random() < share}
        self._rates |= rates

    @property
    def stormy(self):
        return self._loop.now < START + STORM_S

    def strikes(self, fault):
        rate = self._rates.get(fault)
        if rate and self.random() < rate and self.stormy:
            self.counts[fault] += 1
            return True
        return False

    def span(self, longest_s):
        """A random delay, which is as likely to race with the next message as with a deadline."""
        return self.random() * self.choice((min(0.1, longest_s), longest_s / 5, longest_s))
