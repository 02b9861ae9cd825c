"""The labels that steps give a run."""

import pytest


async def test_a_step_adds_to_the_labels_and_a_later_one_replaces_them(engine):
    run = await engine.run(
        """
        - {id: bill, set: {number: 4711, note: null}, labels: {bill: "${self.number}", note: "${self.note}", at: read}}
        - {id: go, wait: {signal: go}, labels: {at: "after ${self}"}}
        - id: each
          for_each: [a, b, a]
          do: [{id: line, set: "${item}", labels: {sku: "${self}"}}]
        - end: done
        """,
        telemetry={"trace": {"by": "run.principal"}},
    )
    assert run.labels == {"by": "bot", "bill": 4711, "at": "read"}
    done = await (await engine.client()).signal(run.run, "go", "lunch")
    assert done.labels == {"by": "bot", "bill": 4711, "at": "after lunch", "sku": ["a", "b"]}


@pytest.mark.parametrize("value", [{"a": 1}, "x" * 257], ids=["mapping", "long"])
async def test_a_bad_label_fails_its_step_unless_the_step_is_an_applied_effect(engine, value):
    @engine.tools.effect("echo.send")
    def send(value: object) -> object:
        return value

    run = await engine.run(
        """
        - {id: sent, effect: echo.send, with: {value: "${v}"}, key: k, rollback: none, labels: {a: "${self}", b: ok}}
        - {id: copy, set: "${v}", labels: {c: "${self}"}}
        - end: done
        """,
        {"v": value},
    )
    assert (run.labels, run.error.code, run.error.step) == ({"b": "ok"}, "expression_error", "copy")


ACCOUNT = {"type": "object", "properties": {"name": {"type": "string"}, "iban": {"type": "string", "writeOnly": True}}}


@pytest.mark.parametrize(
    ("steps", "sections"),
    [
        ('{id: a, set: "${x.iban}", labels: {k: "${self}"}}', {"declared": {"x": {"schema": ACCOUNT}}}),
        ('{id: a, set: 1, labels: {k: "${x.iban.substring(4)}"}}', {"declared": {"x": {"schema": ACCOUNT}}}),
        ('{id: a, set: "${x}", labels: {k: "${self.name}"}}', {"declared": {"x": {"classification": "confidential"}}}),
        ('{id: a, set: "${x}", labels: {k: "${self.iban}"}}', {"telemetry": {"redact": ["a.iban"]}}),
        ('{id: a, set: "${x}", labels: {k: "${x.iban}"}}', {"telemetry": {"redact": ["a.iban"]}}),
    ],
)
async def test_a_secret_cannot_become_a_label(engine, steps, sections):
    run = await engine.run(f"- {steps}\n- end: done", {"x": {"name": "Acme", "iban": "DE02120300"}}, **sections)
    assert (run.error.path, run.labels) == ("steps[0].labels.k", {})
    assert "may hold a secret" in run.error.message


async def test_a_field_beside_a_secret_can_be_a_label(engine):
    steps = '- {id: a, set: "${x}", labels: {k: "${self.name}"}}\n- end: done'
    run = await engine.run(steps, {"x": {"name": "Acme", "iban": "DE02120300"}}, telemetry={"redact": ["a.iban"]})
    assert run.labels == {"k": "Acme"}
