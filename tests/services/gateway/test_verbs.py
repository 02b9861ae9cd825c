"""The table of verbs, and how the gateway and the client use it."""

import pytest

from interlock.contracts import verbs
from interlock.services.gateway.api import Gateway


def test_a_verb_without_a_handler_stops_the_gateway_from_starting(engine, monkeypatch):
    monkeypatch.setitem(verbs.VERBS, "pause", verbs.Verb("pause", verbs.AboutRun, verbs.Run, "Pauses a run."))
    with pytest.raises(NotImplementedError, match="no handler for pause"):
        Gateway(None, engine.project().settings, None, None)


@pytest.mark.parametrize(
    ("verb", "sent", "body"),
    [
        (verbs.CANCEL, verbs.Cancel("r", rollback=True), {"run": "r", "rollback": True}),
        (verbs.RESOLVE, verbs.Resolve("r.1", not_applied=True), {"task": "r.1", "not_applied": True}),
        (verbs.RESOLVE, verbs.Resolve("r.1", receipt=None), {"task": "r.1", "receipt": None}),
        (verbs.ANSWER, verbs.Answer("r.1", None), {"task": "r.1", "value": None}),
    ],
)
def test_a_body_leaves_out_only_defaults(verb, sent, body):
    assert verbs.body_of(sent) == body
    assert verb.read(body) == sent
