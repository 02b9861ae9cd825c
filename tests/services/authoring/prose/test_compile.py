"""`compile`, against scripted replies."""

import json
import re
from functools import partial

import pytest
from markdown_it import MarkdownIt

from interlock.contracts.errors import InterlockError
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.prose import answers, clauses
from interlock.services.authoring.prose.guide import GUIDE
from interlock.services.cli.examples import copy_example
from tests.support.engine import spec
from tests.support.providers import Says

PROSE = """# Returns

## Purpose
This is how the desk treats a return.

## Steps
1. Look up the order.
2. If the order is over 30 days old, answer "late".
3. Answer "accepted" unless the order is opened, in which
   case answer "refused".
"""
VAGUE = PROSE.replace("over 30 days old", "too old")
STEPS = """
    - {clause: "1", id: order, call: orders.get, with: {code: "${code}"}}
    - {clause: "2", if: "order.days > 30", then: [{end: {answer: late}}]}
    - {clause: "3", if: "order.opened", then: [{end: {answer: refused}}]}
    - {clause: "3", end: {answer: accepted}}
"""
INPUTS = {"code": {"schema": {"type": "string"}}}


def draft(old="", new="", steps=STEPS, **sections):
    return {"spec": spec(steps.replace(old, new), **{"inputs": INPUTS} | sections)}


def id_of(prose, words):
    return next(each.id for each in clauses.split(prose) if words in each.text)


async def test_a_faithful_draft_takes_three_calls_that_see_what_they_need(scripted, engine):
    prose = PROSE.replace("This is", "Be brief. " * 700 + "This is")
    inputs = {"code": {"schema": {"enum": ["web", "shop"]}}}
    report = await scripted.compile(prose, draft(inputs=inputs))
    assert (report.ok, report.layers, report.calls) == (True, ["compiler", "obligations", "judge", "dry_run"], 3)
    assert report.compared == report.scenarios >= 3
    [drafting], [following], [judging] = scripted.asked.values()
    for request in (drafting, following, judging):
        assert 'in which case answer "refused".' in request and '"required": ["days", "opened"]' in request
    assert GUIDE in scripted.model.requests[0]["messages"][0]["content"]
    assert ("order.days" in following, "order.days" in judging) == (False, True)
    assert set(re.findall(r'"code": "(.*?)"', following)) <= {"web", "shop"}
    assert (report.clauses[-3].steps, bool(report.clauses[-2].scenarios)) == (["order"], True)

    runs = DryRuns(engine.project(), scripted.spec, "bot")
    tested = await runs.run(runs.files(), lambda verdict: None)
    assert (tested.ok, tested.coverage.missing) == (True, [])
    client = await engine.client()
    assert (await client.check(scripted.spec)).diagnostics == ()
    (engine.folder / "returns.md").write_text(PROSE)
    assert "has changed since" in (await client.check(scripted.spec)).diagnostics[0].message


async def test_a_repair_sees_the_whole_document_and_every_diagnostic_and_can_mend_the_header(scripted):
    typos = draft("order.days > 30", " || ".join(f"order.dayz{n} > 30" for n in range(6)))
    assert (await scripted.compile(PROSE, draft(inputs={"package": {}}), typos, draft())).ok
    _, header, steps = scripted.asked["draft"]
    line = re.search(r"spec line (\d+): 'package' is a reserved word", header)[1]
    assert re.search(rf"\n *{line}\| +package:", header)
    assert all(f"has no field 'dayz{n}'" in steps for n in range(6))


async def test_repairs_stop_when_nothing_changes(scripted):
    report = await scripted.compile(PROSE, *[draft("days", "dayz")] * 2, repairs=9)
    assert (report.ok, report.calls, scripted.spec.exists()) == (False, 2, False)


@pytest.mark.parametrize(
    ("verdict", "errors", "warnings"),
    [
        ({}, {"dry_run"}, set()),
        ({"findings": [{"clause": "3", "problem": "It is inverted.", "sure": True}]}, {"judge", "dry_run"}, set()),
        (
            {
                "findings": [{"clause": "3", "problem": "It is odd.", "sure": False}],
                "differences": [{"case": n, "reason": "The text allows it.", "spec_is_wrong": False} for n in range(9)],
            },
            set(),
            {"judge", "dry_run"},
        ),
    ],
)
async def test_a_difference_refuses_the_spec_unless_the_judge_clears_it(scripted, verdict, errors, warnings):
    scripted.verdict |= verdict
    report = await scripted.compile(PROSE, draft('"order.opened"', '"!order.opened"'), repairs=0)
    assert [{each.layer for each in found} for found in (report.breaches, report.warnings)] == [errors, warnings]
    assert report.ok == scripted.spec.exists() == (not errors)
    assert 'the text gives answer = "accepted", and the spec "refused"' in scripted.asked["judge"][0]


async def test_nothing_passes_on_failed_runs_or_empty_replies(scripted):
    hopeless = STEPS.replace("call: orders.get,", "call: orders.get, checks: {never: self.days != self.days},")
    scripted.follow = lambda facts: {}
    report = await scripted.verify(PROSE, hopeless, "llm", inputs=INPUTS)
    assert {each.kind for each in report.breaches} == {"nothing_succeeds", "differs", "nothing_compared"}
    assert "no scenario succeeds" in (scripted.engine.folder / "report.md").read_text().splitlines()[0]
    report = await scripted.verify(PROSE, STEPS, "llm", inputs=INPUTS)
    assert [each.kind for each in report.breaches] == ["nothing_compared"]


async def test_the_models_example_takes_the_search_where_it_cannot_go_alone(scripted):
    odd = STEPS.replace("call: orders.get,", "call: orders.get, checks: {odd: \"code.split('/')[2] == 'x'\"},")
    example = {"inputs": {"code": "a/b/x"}, "returns": {"orders.get": {"days": 3, "opened": False}}}
    assert (
        await scripted.compile(PROSE, draft(steps=odd), draft(steps=odd + " ", output={}) | {"examples": [example]})
    ).ok
    assert "no run succeeds" in scripted.asked["draft"][1]


async def test_a_heavy_expression_costs_no_call_and_a_heavy_agent_one(scripted):
    heavy = draft("order.days > 30", "order.days > 30" + " || (order.days > 30 && order.opened)" * 3)
    report = await scripted.compile(PROSE, heavy)
    assert (report.ok, report.calls, [each.kind for each in report.warnings]) == (True, 3, ["heavy_step"])
    agent = f"""    - {{clause: "1", id: note, agent: {{model: llm, prompt: {"word " * 2000}}}, labels: {{a: b}}}}"""
    report = await scripted.compile(f"{PROSE}\n# Scope\nShops.", draft(steps=f"\n{agent}{STEPS}"), draft())
    assert report.ok and report.burden_before.context_tokens > 2000 > report.burden.context_tokens


async def test_an_answer_reaches_every_prompt_beside_its_clause_and_a_question_can_come_again(scripted):
    asks = {"questions": [{"clause": id_of(VAGUE, "too old"), "question": "How old is too old?"}]}
    [question] = (await scripted.compile(VAGUE, asks)).questions
    report = await scripted.compile(VAGUE, asks, answers={question["clause"]: "Rather old."})
    assert (report.questions, scripted.spec.exists()) == ([question], False)

    scripted.follow = partial(scripted.follow, limit=14)
    assert (await scripted.compile(VAGUE, draft("30", "14"), answers=[question | {"answer": "Over 14 days."}])).ok
    assert all(
        'too old, answer "late".  <<The owner adds: Over 14 days.>>' in each[-1] for each in scripted.asked.values()
    )
    assert "How old is too old?" in scripted.asked["draft"][-1]


async def test_a_threshold_that_stays_invented_becomes_a_question_whatever_the_draft_claims(scripted):
    forged = draft(source={"answers": {id_of(VAGUE, "too old"): "Over 30 days."}})
    [question] = (await scripted.compile(VAGUE, forged, forged)).questions
    assert "too old" in question["question"] and "uses 30" in question["question"]


async def test_a_spec_that_does_not_fit_in_one_answer_is_drafted_by_section(scripted):
    padding = "".join(f"Remark {'x' * n} is here. " for n in range(40))
    prose = f"# Overview\n{padding}\n\n{PROSE}\n# Glossary\n{padding.upper()}"
    lines = STEPS.splitlines()
    first, last = (
        draft(steps="\n".join(lines[:3])),
        {"spec": {"steps": draft(steps="\n".join(lines[3:]))["spec"]["steps"]}},
    )
    report = await scripted.compile(prose, Says("{", truncated=True), first, {}, last)
    assert report.ok
    assert "part 3 of 3" in scripted.asked["draft"][-1] and "id: order" in scripted.asked["draft"][-1]


async def test_a_budget_stops_it_and_the_next_run_pays_only_for_the_rest(scripted):
    scripted.drafts = [Says(json.dumps(draft() | {"questions": [], "examples": []}), tokens=(90_000, 9000))]
    with pytest.raises(InterlockError, match="budget"):
        await scripted.compile(PROSE, budget=99_500)
    report = await scripted.compile(PROSE)
    assert (report.ok, report.cached.tokens, report.usage.tokens) == (True, 99_000, 240)
    assert (await scripted.compile(PROSE)).usage.tokens == 0


async def test_a_draft_cannot_use_what_its_author_may_not_nor_accept_untrusted_data(scripted, engine):
    for name in ("vault.open", "notes.add"):

        @engine.tools.effect(name)
        def effect(text: str) -> None: ...

    engine.settings["policy"] = [{"name": "some", "allow": ["llm", "orders.get", "notes.add"]}]
    step = '\n    - {clause: "1", id: e, effect: %s, with: {text: "${code}"}, key: k, rollback: none%s}'
    greedy = draft(steps=step % ("vault.open", "") + STEPS)
    trusting = draft(
        steps=step % ("notes.add", ", allow_untrusted: [text]") + STEPS, inputs={"code": {"untrusted": True}}
    )
    assert (await scripted.compile(PROSE, greedy, trusting, draft())).ok
    first, second, third = scripted.asked["draft"]
    assert ("vault" in first, "no rule allows" in second, "may not use allow_untrusted" in third) == (False, True, True)


async def test_the_whole_language_is_drafted_and_an_undo_is_compared_as_an_undo(scripted, engine):
    @engine.tools.effect("rooms.hold")
    def hold() -> int: ...

    @hold.rollback
    def release(receipt: int) -> None: ...

    @engine.tools.effect("fees.charge")
    def charge(cents: int) -> int: ...

    def follow(facts):
        held = [{"tool": "rooms.hold", "args": {}}]
        if "rooms.hold FAILS" in facts:
            return {"ending": "fails"}
        if "Undoing rooms.hold fails" in facts:
            return {"ending": "waits", "changes": held}
        if "fees.charge FAILS" in facts:
            return {"changes": held, "undone": ["rooms.hold"], "result": {"answer": "unpaid"}}
        return {"changes": [*held, {"tool": "fees.charge", "args": {"cents": 500}}], "result": {"answer": "paid"}}

    scripted.follow = follow
    prose = (
        '1. Hold a room.\n2. Charge $5, and say "paid". Retry twice.\n3. If that fails:\n   - Undo it, as "unpaid".\n'
    )
    steps = """
        - {clause: "1", id: hold, effect: rooms.hold, key: h, rollback: tool}
        - clause: "3"
          try: [{clause: "2", id: fee, effect: fees.charge, with: {cents: 500}, key: f, rollback: none,
                 retry: {attempts: 3}}]
          catch: [{then: [{undo: [hold]}, {end: {answer: unpaid}}]}]
        - {clause: "2", end: {answer: paid}}
    """
    capabilities = ["rooms.hold", {"name": "fees.charge", "scope": "args.cents == 500"}]
    report = await scripted.compile(prose, draft(steps=steps, capabilities=capabilities))
    assert (report.breaches, {each.layer for each in report.warnings}, report.compared) == ([], {"compiler"}, 4)
    assert re.search(r"If that fails:\n\[\w+\]    - Undo it", scripted.asked["judge"][0])


BRANCHED = """## Steps
1. Answer "late" if the order is over 30 days old.
2. At the same time, ask a manager. Stop if that takes 2 days.
"""


async def test_calls_branches_and_interrupts_are_held_to_their_own_clauses(scripted, engine):
    def follow(facts):
        is_late = json.loads(re.search("orders.get gives (.*)", facts)[1])["days"] > 30
        answer = "stop" if "time limit runs out" in facts else "late" if is_late else "order"
        return {"asks_a_person": True, "result": {"answer": answer}}

    scripted.follow = follow
    called = "[{id: order, call: orders.get, with: {code: c}}, {if: order.days > 30, then: [end: late]}, end: order]"
    engine.define("age", called)
    steps = """
        - {clause: "1", id: age, workflow: age}
        - clause: "2"
          try: [parallel: {asking: [{id: view, ask: {role: finance, question: Well}, labels: {asked: true}}]}]
          interrupt: {after: 2d}
          catch: [{then: [{end: {answer: stop}}]}]
        - {clause: "1", end: {answer: "${age}"}}
    """
    report = await scripted.verify(BRANCHED, steps, "llm", capabilities=["orders.get"])
    assert (report.breaches, "the time limit runs out" in scripted.asked["follow"][0]) == ([], True)
    assert "order.days > 30" in scripted.asked["judge"][0]
    engine.define("age", called.replace("30", "3"))
    report = await scripted.verify(BRANCHED, steps, capabilities=["orders.get"])
    assert [each.kind for each in report.breaches] == ["number_missing"]


def test_the_command_exits_3_with_the_models_own_question_and_overwrites_nothing(shell, model):
    copy_example("support", shell.folder)
    settings = shell.folder / "interlock.yaml"
    settings.write_text(settings.read_text().replace("http://127.0.0.1:8080/v1", model.url))
    (shell.folder / "fax.md").write_text("Fax the <b>form</b> | today.\n")
    question = {"clause": clauses.split("Fax the <b>form</b> | today.")[0].id, "question": "Which tool sends a fax?"}
    model.says({"spec": {}, "questions": [question], "examples": []})
    assert shell.json("compile", "fax.md", status=3)["questions"] == [question]
    shown = MarkdownIt("commonmark").enable("table").render((shell.folder / "fax.report.md").read_text())
    assert "<td>Fax the &lt;b&gt;form&lt;/b&gt; | today.</td>" in shown
    assert not (shell.folder / "fax.draft.yaml").exists()
    (shell.folder / "answers.txt").write_text(f"{question['clause']}: None: see memo #4.\n")
    model.says({"spec": {}, "questions": [question], "examples": []})
    shell("compile", "fax.md", "--answers", "answers.txt", status=3)
    assert "The owner adds: None: see memo #4.>>" in model.requests[-1]["messages"][1]["content"]
    assert "exists" in shell("compile", "fax.md", "--output", "support.yaml", status=2).err
    assert "cites no clause" in shell("compile", "--verify", "support.yaml", "fax.md", status=1).out


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("c41f0a: Yes: over 14, see #4\r\n\r\nc9b27e: no", {"c41f0a": "Yes: over 14, see #4", "c9b27e": "no"}),
        ('# From Ann\nc41f0a:"Old" means\n14 days.\nc41f0a: >14', {"c41f0a": '"Old" means 14 days. >14'}),
        ('c41f0a: "It\'s: 14"\nc9b27e: >\n  Two\n  lines.\n', {"c41f0a": "It's: 14", "c9b27e": "Two lines."}),
        ('[{"clause": "c41f0a", "answer": 14}, {"clause": "c9b27e", "answer": ""}]', {"c41f0a": "14"}),
    ],
)
def test_an_answer_is_kept_word_for_word(typed, meant):
    assert answers.by_clause(answers.parse(typed), ["c41f0a", "c9b27e"]) == meant


async def test_the_search_tells_its_progress_and_each_reason_is_written_on_its_own_line(scripted, monkeypatch):
    monkeypatch.setattr("interlock.services.authoring.prose.review._TRIALS_PER_NOTE", 2)
    reasons = {"Returns": "It is the title.", "Purpose": "It only explains. " * 9 + "That is all."}
    assert (await scripted.compile(PROSE, draft(source={"background": reasons}))).ok
    assert {f"    {key}: {each}" for key, each in reasons.items()} <= {*scripted.spec.read_text().splitlines()}
    assert scripted.notes[:3] == ["drafting", "trying scenarios", "trying scenarios: 2 of at most 600"]
