"""The running sum of an estimate, and the limits at which it stops."""

MAX_TIME_NS, MAX_MEMORY_BYTES = 3e9, 160e6
NODE_NS = 100


class Exceeded(Exception):
    """The sum has passed a limit, so the rest of the expression need not be priced."""


class Tally:
    def __init__(self) -> None:
        self.time_ns = self.memory_bytes = 0.0
        self.estimating_ns = 0.0
        """The estimate's own work, which `metering` pays for each time that it asks for one."""

    def spend(self, time_ns: float, memory_bytes: float = 0) -> None:
        self.time_ns += time_ns
        self.memory_bytes += memory_bytes
        if self.time_ns > MAX_TIME_NS or self.memory_bytes > MAX_MEMORY_BYTES:
            raise Exceeded

    def spend_estimating(self, time_ns: float) -> None:
        """Counts work of the estimate's own that grows with the values, and so must stop at the limit too."""
        self.estimating_ns += time_ns
        self.spend(time_ns)
