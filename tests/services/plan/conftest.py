import pytest

from interlock.journal.run import fold
from interlock.journal.run.step_states import TRANSITIONS


@pytest.fixture(autouse=True)
def only_listed_transitions(monkeypatch):
    """Fails any test in this folder in which a step leaves a state that the table does not list for the event."""
    transition, unlisted = fold._transition, set()

    def checked(state, step, kind):
        if step.status not in TRANSITIONS[kind][0]:
            unlisted.add((kind.__name__, step.status))
        transition(state, step, kind)

    monkeypatch.setattr(fold, "_transition", checked)
    yield
    assert not unlisted
