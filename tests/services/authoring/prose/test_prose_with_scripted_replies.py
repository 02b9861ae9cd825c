"""`compile`, against SCRIPTED replies: these show what the loop does with an answer, not what a model would say."""

import json

import pytest
from pydantic import BaseModel

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Usage
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.prose import clauses
from interlock.services.authoring.prose.compiling import Options
from interlock.services.authoring.prose.files import Job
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
HEADER = {
    "workflow": "returns",
    "objective": "Decide a return.",
    "inputs": [{"name": "code", "type": "string", "from_outside": False}],
}


def steps(prose=PROSE, late="order.days > 30", opened="order.opened"):
    look, old, used = (each.id for each in clauses.split(prose) if each.normative)
    return [
        {"clause": look, "id": "order", "call": "orders.get", "with": {"code": "${code}"}},
        {"clause": old, "if": late, "then": [{"clause": old, "end": {"answer": "late"}}]},
        {"clause": used, "if": opened, "then": [{"clause": used, "end": {"answer": "refused"}}]},
        {"clause": used, "end": {"answer": "accepted"}},
    ]


class Scripted:
    """A scripted model. It takes drafts from a list, approves anything as judge, and follows the text correctly."""

    def __init__(self, engine, model):
        self.engine, self.model, self.drafts, self.judge, self.limit = engine, model, [], lambda request: True, 30
        model.respond = self.respond

        @engine.tools.read("orders.get")
        def get(code: str) -> Order:
            raise AssertionError("compiling must call no tool")

    def respond(self, request):
        system, text = (each["content"] for each in request["messages"][:2])
        if "Follow the procedure" in system:
            assert '"if"' not in text
            order = json.loads(text.rpartition("orders.get: ")[2])
            answer = "late" if order["days"] > self.limit else "refused" if order["opened"] else "accepted"
            said = {
                "reasoning": "",
                "looked_up": ["orders.get"],
                "changes": [],
                "asks_a_person": False,
                "result": {"answer": answer},
            }
        elif "You check a translation" in system:
            said = {"reason": "It is the wrong way round.", "faithful": self.judge(text)}
        else:
            said = self.drafts.pop(0) if "You translate" in system else HEADER
        return Says(json.dumps({"steps": said} if isinstance(said, list) else said))

    def job(self, prose=PROSE, budget=0, model="llm"):
        (self.engine.folder / "returns.md").write_text(prose)
        return Job(
            self.engine.project(), "bot", self.engine.folder / "returns.md", model, Usage(budget), lambda words: None
        )

    async def compile(self, *drafts, prose=PROSE, answers=None, budget=0, repairs=3):
        self.drafts += drafts
        report = await self.job(prose, budget).compile(self.spec, answers, Options(repairs), overwrite=True)
        assert self.drafts == []
        return report

    @property
    def spec(self):
        return self.engine.folder / "returns.yaml"

    def told(self, words):
        return any(words in self.model.sent(index) for index in range(len(self.model.requests)))


class Order(BaseModel):
    days: int
    opened: bool


@pytest.fixture
def scripted(engine, model):
    return Scripted(engine, model)


def test_clauses_have_lines_and_ids_that_survive_edits_elsewhere():
    found = clauses.split(PROSE)
    assert [(each.line, each.section, each.normative) for each in found] == [
        (4, "", False),
        (7, "1", True),
        (8, "2", True),
        (9, "3", True),
    ]
    edited = clauses.split(
        "Preamble.\r\n\r\n"
        + PROSE.replace("1. Look up the order.", "1. Greet them. Look up the order.").replace("\n", "\r\n")
    )
    assert {each.id for each in found} < {each.id for each in edited}
    assert clauses.cited("2 to 3", found) == clauses.cited(f"{found[2].id}, 3", found) == found[2:]
    assert (clauses.cited("look up the order", found), clauses.cited("2, 9", found)) == (found[1:2], None)


async def test_an_invalid_draft_is_repaired_from_the_compilers_own_words(scripted, engine):
    report = await scripted.compile(steps(late="order.dayz > 30"), steps())
    assert (report.ok, report.layers) == (True, ["compiler", "obligations", "judge", "dry_run"])
    assert scripted.told("did you mean 'days'?")
    assert (report.clauses[1].steps, bool(report.clauses[2].scenarios), report.usage.tokens) == (
        ["order"],
        True,
        120 * len(scripted.model.requests),
    )
    runs = DryRuns(engine.project(), scripted.spec, "bot")
    tested = await runs.run(runs.files(), lambda verdict: None)
    assert (tested.ok, tested.coverage.missing) == (True, [])

    client = await engine.client()
    assert (await client.check(scripted.spec)).diagnostics == ()
    (engine.folder / "returns.md").write_text(PROSE.replace("30", "60"))
    assert "has changed since" in (await client.check(scripted.spec)).diagnostics[0].message


@pytest.mark.parametrize("caught_by", ["judge", "dry_run"])
async def test_an_inverted_unless_is_caught_and_never_written_as_the_spec(scripted, caught_by):
    scripted.judge = lambda request: caught_by != "judge" or "!order.opened" not in request
    report = await scripted.compile(steps(opened="!order.opened"), repairs=0)
    assert {each.layer for each in report.breaches} == {caught_by}
    assert (report.ok, scripted.spec.exists()) == (False, False)
    assert (await scripted.compile(steps())).ok


async def test_an_overloaded_step_is_split_only_by_a_rewrite_that_agrees(scripted):
    heavy = "order.days > 30" + " || (order.days > 30 && order.opened)" * 3
    original = steps(late=heavy)[1]

    def split(part):
        return [{"clause": original["clause"], "id": "old", "set": f"${{{part}}}"}, original | {"if": "old"}]

    report = await scripted.compile(
        steps(late=heavy), split("order.days > 30 && order.opened"), split("order.days > 30")
    )
    assert scripted.told("behaves differently")
    assert [max(step.cyclomatic for step in burden.steps) for burden in (report.burden_before, report.burden)] == [8, 2]
    assert report.ok


async def test_an_invented_threshold_becomes_a_question_and_its_answer_carries_on(scripted):
    vague = PROSE.replace("over 30 days old", "too old")
    report = await scripted.compile(steps(vague), prose=vague)
    [question] = report.questions
    assert ("too old" in question["question"], "uses 30" in question["question"], scripted.spec.exists()) == (
        True,
        True,
        False,
    )
    scripted.limit = 14
    answers = [question | {"answer": "Over 14 days."}]
    assert (await scripted.compile(steps(vague), steps(vague, "order.days > 14"), prose=vague, answers=answers)).ok
    assert "order.days > 14" in scripted.spec.read_text()


async def test_a_budget_stops_it_and_the_next_run_pays_only_for_the_rest(scripted):
    with pytest.raises(InterlockError, match="budget"):
        await scripted.compile(steps(), budget=900)
    before = len(scripted.model.requests)
    report = await scripted.compile()
    assert (report.ok, before, report.cached.tokens) == (True, 1, 120)
    assert (await scripted.compile()).usage.tokens == 0


async def test_a_draft_cannot_use_what_its_author_may_not(scripted, engine):
    @engine.tools.effect("vault.open")
    def data_keys() -> None: ...

    engine.settings["policy"] = [{"name": "some", "allow": ["llm", "orders.get"]}]
    greedy = [
        {"clause": steps()[0]["clause"], "id": "v", "effect": "vault.open", "with": {}, "key": "k", "rollback": "none"},
        *steps(),
    ]
    assert (await scripted.compile(greedy, steps())).ok
    assert "vault" not in scripted.model.sent(0) + scripted.model.sent(1) + scripted.spec.read_text()


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (lambda drafted: drafted, []),
        (lambda drafted: steps(late="order.days > 31"), ["number_missing", "number_invented"]),
        (lambda drafted: steps(late="order.days >= 30"), ["comparison_differs"]),
        (lambda drafted: steps(late="30 > order.days"), ["comparison_differs"]),
        (lambda drafted: [drafted[0], *drafted[2:]], ["not_implemented"]),
        (lambda drafted: [drafted[0], drafted[1] | {"then": []}, *drafted[2:]], ["outcome_missing", "no_use"]),
        (lambda drafted: [{"clause": "1", "id": "spare", "set": 1}, *drafted], ["no_use"]),
        (lambda drafted: [*drafted[:3], {"end": {"answer": "accepted"}}], ["outcome_missing", "no_clause"]),
        (
            lambda drafted: [*drafted[:3], drafted[3] | {"end": {"answer": "welcome"}}],
            ["outcome_missing", "outcome_invented"],
        ),
    ],
)
async def test_verify_needs_no_model_for_the_obligations(scripted, change, kinds):
    whole = {
        "version": 1,
        "workflow": "w",
        "intent": {"owner": "o", "objective": "o"},
        "inputs": {"code": {}},
        "capabilities": ["orders.get"],
    }
    scripted.spec.write_text(
        json.dumps(whole | {"steps": change(steps()), "acceptance": {"said": "has(output.answer)"}})
    )
    report = await scripted.job(model=None).verify(scripted.spec, None)
    assert ([each.kind for each in report.breaches], scripted.model.requests) == (kinds, [])


def test_the_command_exits_3_with_the_models_own_question_and_overwrites_nothing(shell, model):
    copy_example("support", shell.folder)
    settings = shell.folder / "interlock.yaml"
    settings.write_text(settings.read_text().replace("http://127.0.0.1:8080/v1", model.url))
    (shell.folder / "fax.md").write_text("Fax the <b>form</b> | today.\n")
    question = {"clause": clauses.split("Fax the <b>form</b> | today.")[0].id, "question": "Which tool sends a fax?"}
    model.says(HEADER, {"steps": [], "questions": [question]})
    assert shell.json("compile", "fax.md", status=3)["questions"] == [question]
    assert r"Fax the \<b\>form\</b\> \| today." in (shell.folder / "fax.report.md").read_text()
    assert "exists" in shell("compile", "fax.md", "--output", "support.yaml", status=2).err
    assert "cites no clause" in shell("compile", "--verify", "support.yaml", "fax.md", status=1).out


BRANCHED = """## Steps
1. Answer "late" if the order is over 30 days old.
2. Charge a fee of $5.
3. At the same time, ask a manager. Stop if that takes 2 days.
"""


async def test_calls_branches_and_interrupts_are_held_to_their_own_clauses(scripted, engine):
    @engine.tools.effect("fees.charge")
    def charge(cents: int) -> int:
        raise AssertionError("compiling must call no tool")

    def respond(request):
        system, text = (each["content"] for each in request["messages"][:2])
        if "You check a translation" in system:
            return Says(json.dumps({"reason": "", "faithful": "over 30" not in text or "order.days > 30" in text}))
        is_late = json.loads(text.partition("orders.get: ")[2].splitlines()[0])["days"] > 30
        said = {"reasoning": "", "looked_up": [], "changes": [], "asks_a_person": True}
        said["changes"] = [] if "step fee is" in text else [{"tool": "fees.charge", "args": {"cents": 500}}]
        answer = "stop" if "time limit runs out" in text else "late" if is_late else "order"
        return Says(json.dumps(said | {"result": {"answer": answer}}))

    scripted.model.respond = respond
    engine.define(
        "age",
        "[{id: order, call: orders.get, with: {code: c}}, {if: order.days > 30, then: [end: late]}, end: order]",
    )
    steps = """
        - {clause: "1", id: age, workflow: age}
        - clause: "3"
          try:
            - parallel:
                asking: [{id: view, ask: {role: finance, question: Well}, labels: {asked: true}}]
                paying:
                  - {clause: "2", id: fee, effect: fees.charge, with: {cents: "${to_minor('5', 2)}"}, key: k,
                     rollback: none, checks: {right: args.cents == 500}}
          interrupt: {after: 2d}
          catch: [{then: [{end: {answer: stop}}]}]
        - {clause: "1", end: {answer: "${age}"}}
    """
    scripted.spec.write_text(json.dumps(spec(steps, capabilities=["fees.charge", "orders.get"])))
    report = await scripted.job(BRANCHED).verify(scripted.spec, None)
    assert (report.breaches, report.layers) == ([], ["compiler", "obligations", "judge", "dry_run"])
    assert scripted.told("the time limit runs out")

    engine.define(
        "age", "[{id: order, call: orders.get, with: {code: c}}, {if: order.days > 3, then: [end: late]}, end: order]"
    )
    report = await scripted.job(BRANCHED, model=None).verify(scripted.spec, None)
    assert [each.kind for each in report.breaches] == ["number_missing"]
