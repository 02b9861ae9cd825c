"""`Program`: an IR, prepared once for running."""

from interlock.contracts.ir import IR


class Program:
    """An IR, with what the stages would otherwise work out again at every step."""

    def __init__(self, ir: IR) -> None:
        self.ir = ir
