"""The verify stage."""

from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.verify.gate import judge


class Verify:
    """The stage that runs the gate on each report or proposal, and sends the result to the plan stage."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        return Outcome([judge(await self._journal.program(message.envelope.ir), message.event)])
