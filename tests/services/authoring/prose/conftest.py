"""A scripted model for `compile`. These tests show what is done with an answer, not what a model would say."""

import json
import re

import pytest
from pydantic import BaseModel

from interlock.contracts.views import Usage
from interlock.services.authoring.prose.compiling import Options
from interlock.services.authoring.prose.files import Job
from tests.support.engine import spec
from tests.support.providers import Says


class Order(BaseModel):
    days: int
    opened: bool


def follow(facts, limit=30):
    order = json.loads(re.search(r"orders.get gives (.*)", facts)[1])
    return {"result": {"answer": "late" if order["days"] > limit else "refused" if order["opened"] else "accepted"}}


class Scripted:
    """It takes drafts from a list, follows the text with `follow`, and as judge answers `verdict`."""

    def __init__(self, engine, model):
        self.engine, self.model, self.drafts, self.follow = engine, model, [], follow
        self.verdict = {"reasoning": "I read it.", "findings": [], "differences": []}
        self.spec, self.asked = engine.folder / "returns.yaml", {"draft": [], "follow": [], "judge": []}
        self.notes = []
        model.respond = self.respond

        @engine.tools.read("orders.get")
        def get(code: str) -> Order:
            raise AssertionError("compiling must call no tool")

    def respond(self, request):
        system, text = (each["content"] for each in request["messages"][:2])
        role = {"You turn": "draft", "Follow a": "follow", "You chec": "judge"}[system[:8]]
        self.asked[role].append(text)
        if role == "follow":
            blank = {"reasoning": "", "ending": "finishes", "looked_up": [], "changes": [], "undone": []}
            blank |= {"asks_a_person": False, "result": {}}
            cases = re.findall(r"Case (\d+)\n(.*?)(?:\n\n|</cases>)", text, re.DOTALL)
            said = {"cases": [blank | {"case": int(number)} | self.follow(facts) for number, facts in cases]}
        else:
            said = self.verdict if role == "judge" else self.drafts.pop(0)
        if isinstance(said, Says):
            return said
        return Says(json.dumps({"questions": [], "spec": {}, "examples": []} | said if role == "draft" else said))

    def job(self, prose, budget=0, model="llm"):
        (file := self.engine.folder / "returns.md").write_text(prose)
        return Job(self.engine.project(), "bot", file, model, Usage(budget), self.notes.append)

    async def compile(self, prose, *drafts, answers=None, budget=0, repairs=3):
        self.drafts += drafts
        report = await self.job(prose, budget).compile(self.spec, answers, Options(repairs), overwrite=True)
        assert self.drafts == []
        return report

    async def verify(self, prose, steps, model=None, **sections):
        self.spec.write_text(json.dumps(spec(steps, **sections)))
        return await self.job(prose, model=model).verify(self.spec, self.engine.folder / "report.md")


@pytest.fixture
def scripted(engine, model):
    return Scripted(engine, model)
