"""The words in which `graph` and the console's diagram describe waits and interrupts."""

from interlock.contracts.cel import notes
from interlock.contracts.ir import Interrupt, Wait

_UNITS_S = {"d": 86_400, "h": 3600, "m": 60}


def length(length_s: float) -> str:
    """Writes a duration as a spec would, such as `2d` or `1h30m`."""
    parts = []
    for unit, unit_s in _UNITS_S.items():
        count, length_s = divmod(length_s, unit_s)
        parts += [f"{count:.0f}{unit}"] if count else []
    return "".join(parts) + (f"{length_s:.10g}s" if length_s or not parts else "")


def about(taker: Wait | Interrupt) -> str:
    return f" about {notes.written(taker.about)}" if taker.about else ""


def wait(step: Wait) -> str:
    if step.signals:
        return f"for signal {' or '.join(step.signals)}{about(step)}"
    return notes.written(f"until {step.until}" if step.until else step.length or length(step.for_s or 0))


def interrupt(causes: Interrupt) -> str:
    signal = [f"on signal {' or '.join(causes.signals)}{about(causes)}"] if causes.signals else []
    return " or ".join([*signal, *([] if causes.after_s is None else [f"after {length(causes.after_s)}"])])
