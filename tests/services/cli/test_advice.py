"""What the commands say about runs that have stopped."""

from interlock.contracts.errors import Failure
from interlock.services.batch.running import Outcome, Report
from interlock.services.cli import each
from tests.faults.payment_project import TOOLS, PaymentProject


def test_a_batch_says_to_resume_a_run_that_was_set_aside():
    error = Failure("set_aside", "each worker died", "execute")
    run = Outcome(line=2, run="r", status="waiting", started=True, error=error, waiting_for=("resume",))
    report = Report(ok=True, workflow="w", rows=1, started=1, counts={"waiting": 1}, ignored_columns=[], runs=[run])
    *_, advice = each._summary(report, on_nats=False)
    assert advice == "  waiting  1  correct what was set aside, then `interlock resume --error set_aside`"


def test_a_warning_is_printed_once_with_its_run_and_reason(shell):
    project = PaymentProject(shell)
    warn = "logging.getLogger('interlock').warning('a message must wait', extra={'run': order, 'reason': 'closed'})"
    tools = TOOLS.replace("import os,", "import logging, os,").replace("    with (", f"    {warn}; {warn}\n    with (")
    (shell.folder / "tools.py").write_text(tools)
    assert shell(*project.command("r")).err == "r: a message must wait: closed\n"
