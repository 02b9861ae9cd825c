"""Shows the progress of a long command on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from interlock.contracts.views import Run
from interlock.services.cli import text
from interlock.services.cli.terminal import Terminal, escape_unsafe

_QUIET_S = 2.0
_LINES = 12


@contextmanager
def watching(terminal: Terminal) -> Iterator[Callable[[Run], None]]:
    """Yields an `on_progress` callback.

    On a terminal, the callback keeps a display of the run's steps up to date. Otherwise it prints a line only when the
    run has been waiting for something for a long time.
    """
    if not sys.stderr.isatty():
        yield _reporter(terminal)
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", Text("starting"))
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False) as live:

        def show(run: Run) -> None:
            done = sum(step.status == "verified" for step in run.steps)
            spinner.update(text=Text(f"{run.workflow or 'checking'} {run.run}: {done} steps verified"))
            lines = [*text.steps(run.steps[-_LINES:]), *(f"  waiting for {each}" for each in run.waiting_for[:_LINES])]
            live.update(Group(spinner, *(Text(escape_unsafe(line)) for line in lines)))

        yield show


def _reporter(terminal: Terminal) -> Callable[[Run], None]:
    first_seen: dict[str, float] = {}
    reported: set[str] = set()

    def report(run: Run) -> None:
        for reason in run.waiting_for[:_LINES]:
            if reason not in reported and time.monotonic() - first_seen.setdefault(reason, time.monotonic()) > _QUIET_S:
                reported.add(reason)
                terminal.note(f"{run.run} is waiting for {reason}")

    return report


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call each time one of the `total` items is finished.

    On a terminal, the function advances a progress bar. Otherwise it prints the progress every few seconds.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as drawn:
            task = drawn.add_task(label, total=total)
            yield lambda: drawn.advance(task)
        return
    done, printed_at = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, printed_at
        done += 1
        if time.monotonic() - printed_at > 2 * _QUIET_S:
            printed_at = time.monotonic()
            print(f"{label}: {done} of {total}", file=sys.stderr, flush=True)

    yield advance
