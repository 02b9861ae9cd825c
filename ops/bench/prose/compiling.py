"""Compiles SOP-Bench's six procedures and three skills with a model that answers through files, and scores the specs.

    python -m ops.bench.prose.compiling OUT --data FOLDER [--only NAME] [--faults 30]

The requests appear in OUT/requests (see `endpoint`), and the specs, reports and results in OUT/work, which whoever
answers must not see. The model gets one round of questions, which it answers itself from the text alone. Inversions and
swaps are then seeded in the accepted specs, and each is verified with two calls.
"""

import argparse
import asyncio
import math
import random
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.views import Usage
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.prose import clauses, prompts
from interlock.services.authoring.prose.compiling import Options
from interlock.services.authoring.prose.files import Job
from interlock.services.authoring.prose.report import Report
from interlock.services.authoring.prose.review import Reviewer
from interlock.services.authoring.yaml_writer import as_yaml
from interlock.services.project import Project
from ops.bench.prose import faults, skills
from ops.bench.prose.endpoint import Endpoint, serving
from ops.bench.prose.procedures import Procedure
from ops.bench.prose.skills import Skill
from ops.bench.sop.domains import load_domains
from ops.bench.sop.scoring import Outcome

_MODEL = "model.default"
_FOREVER_S = 86_400.0
_OWNER = """\
Someone who is automating this procedure has questions. Answer each from the text alone, in whole sentences that can be
read without the question. Where the text does not settle a point, say so, and give the reading that fits it most
plainly; if none does, say that such cases go to a person. Use no other knowledge of this procedure."""
_ANSWERS = prompts.strict(answers=prompts.list_of(prompts.strict(clause=prompts.TEXT, answer=prompts.TEXT)))


@dataclass
class Entry:
    """One procedure, and what became of it."""

    subject: Procedure | Skill
    folder: Path
    endpoint: Endpoint
    verdict: str = "refused"
    questions: int = 0
    not_implemented: int = 0
    graded: list[tuple[Outcome, bool]] = field(default_factory=list)

    @property
    def spec(self) -> Path:
        return self.folder / "spec.yaml"

    def job(self, account: str) -> Job:
        """Returns a job whose calls the endpoint counts under `account`."""
        settings = self.subject.project.settings.model_dump(exclude_unset=True, by_alias=True)
        settings["models"] = {_MODEL: {"name": f"openai:{account}", "base_url": self.endpoint.url}}
        settings["policy"] = [{"name": "all", "allow": ["*"]}]
        project = Project(Settings.model_validate(settings), self.folder / "interlock.yaml")
        project.tools = self.subject.project.tools
        job = Job(
            project, project.settings.default_principal, self.folder / "procedure.md", _MODEL, Usage(), self._tell
        )
        assert job.model_client is not None
        job.model_client.timeout_s = _FOREVER_S
        # The spec itself gets no model, since an `agent` step would cost a call for every row.
        project.models = {}
        return job

    def _tell(self, words: str) -> None:
        print(f"{self.subject.name}: {words}", file=sys.stderr, flush=True)

    async def compile(self, repairs: int) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        (self.folder / "procedure.md").write_text(self.subject.text, encoding="utf-8")
        job = self.job(self.subject.name)
        try:
            report = await job.compile(self.spec, None, Options(repairs), overwrite=True)
            if report.questions:
                self.questions = len(report.questions)
                report = await job.compile(self.spec, await self._answer(job, report), Options(repairs), overwrite=True)
        except InterlockError as error:
            return self._tell(error.message)
        self.verdict = "accepted" if report.ok else "asks again" if report.questions else "refused"
        self.not_implemented = report.not_implemented
        self.graded = await self.subject.grade(self.spec) if report.ok else []
        return self._tell(f"{self.verdict} {dict(Counter(each for each, _ in self.graded))}")

    async def _answer(self, job: Job, report: Report) -> dict[str, str]:
        assert job.model_client is not None
        self._tell("answering its questions")
        asked = {each["clause"]: each["question"] for each in report.questions}
        request = {
            "procedure": prompts.procedure(clauses.split(self.subject.text), {}),
            "questions": "\n".join(f"[{clause}] {question}" for clause, question in asked.items()),
        }
        answers: dict[str, str] = {}
        for each in (await job.model_client.ask(_OWNER, prompts.sections(request), _ANSWERS))["answers"]:
            if (clause := each["clause"].strip("[] ")) in asked:
                answers[clause] = f"{answers.get(clause, '')} {each['answer']}".strip()
        return answers

    async def faulty_copies(self, most: int, seed: int) -> list[tuple[str, Path]]:
        """Writes copies with one fault each, that `check` and the obligations pass, and that change what a run does."""
        project, found = self.subject.project, list[tuple[str, Path]]()
        reviewer = Reviewer(project, project.settings.default_principal, clauses.split(self.subject.text), None)
        copies = list(faults.inversions_and_swaps(documents.load(self.spec.read_text(), "invalid_spec").value))
        random.Random(seed).shuffle(copies)
        for kind, faulty in copies:
            if len(found) < most and not reviewer.check(text := as_yaml(faulty)).errors:
                runs = DryRuns(project, text, None)
                if not (await runs.run([scenarios := self.spec.with_suffix(".scenarios.yaml")], lambda _: None)).ok:
                    (file := self.folder / f"fault-{len(found) + 1}.yaml").write_text(text, encoding="utf-8")
                    shutil.copy(scenarios, file.with_suffix(".scenarios.yaml"))
                    found.append((kind, file))
        return found

    async def catchers(self, file: Path) -> set[str]:
        """Returns the layers that refuse a faulty copy. An unusable reply catches nothing."""
        report = await self.job("faults").verify(file, file.with_suffix(".report.md"))
        return {each.layer for each in report.breaches if each.kind in ("unfaithful", "differs")}


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _scores(entries: Sequence[Entry], endpoint: Endpoint) -> str:
    def row(name: str, some: Sequence[Entry]) -> list[Any]:
        usage = sum((endpoint.usage[each.subject.name] for each in some), Counter[str]())
        graded = [pair for each in some for pair in each.graded]
        counts = []
        for seen in (Counter(each for each, is_decided in graded if is_decided), Counter(each for each, _ in graded)):
            counts += [seen.total(), seen["right"], seen["wrong"] + seen["failed"], seen["escalated"]]
        accepted = sum(each.verdict == "accepted" for each in some)
        verdict = some[0].verdict if name == some[0].subject.name else f"{accepted} of {len(some)} accepted"
        head = [name, verdict, sum(each.questions for each in some), sum(each.not_implemented for each in some)]
        return [*head, *counts, usage["calls"], f"{usage['prompt_tokens']:,}", f"{usage['completion_tokens']:,}"]

    rows = [row(each.subject.name, [each]) for each in entries]
    for name, kind in (("SOP-Bench", Procedure), ("Skills", Skill)):
        if some := [each for each in entries if isinstance(each.subject, kind)]:
            rows.append(row(name, some))
    outcomes = ("Right", "Wrong", "Escalated")
    head = ["Procedure", "Verdict", "Questions", "Not implemented", "Rows that the text decides", *outcomes]
    return _table([*head, "All rows", *outcomes, "Calls", "Tokens in", "Tokens out"], rows)


async def _seeded(entries: Sequence[Entry], count: int, seed: int, endpoint: Endpoint) -> str:
    """Seeds faults in the accepted specs in turn, and returns the table of which layers caught them."""
    accepted = [each for each in entries if each.verdict == "accepted"]
    # Some specs have few conditions, so the others must be able to give more than their share.
    most = min(count, 2 * math.ceil(count / max(len(accepted), 1)))
    copies = [[(each, *copy) for copy in await each.faulty_copies(most, seed)] for each in accepted]
    chosen = [each for each in chain(*zip_longest(*copies)) if each][:count]
    caught = await asyncio.gather(*(entry.catchers(file) for entry, _, file in chosen))
    rows = []
    for name in (*sorted({kind for _, kind, _ in chosen}), "All"):
        own = [layers for (_, kind, _), layers in zip(chosen, caught, strict=True) if name in (kind, "All")]
        by_layer = (sum(layer in each for each in own) for layer in ("judge", "dry_run"))
        rows.append([name, len(own), *by_layer, sum(map(bool, own))])
    usage, missed = endpoint.usage["faults"], [str(copy[2]) for copy, by in zip(chosen, caught, strict=True) if not by]
    cost = f"{usage['calls']} calls, {usage['prompt_tokens']:,} tokens in and {usage['completion_tokens']:,} out."
    table = _table(["Fault", "Seeded", "Judge", "Dry run", "Either"], rows)
    return f"{table}\n{cost} Missed: {', '.join(missed) or 'none'}\n"


async def measure(subjects: Sequence[Procedure | Skill], options: argparse.Namespace, endpoint: Endpoint) -> None:
    entries = [Entry(each, options.out / "work" / each.name, endpoint) for each in subjects]
    await asyncio.gather(*(each.compile(options.repairs) for each in entries))
    results = options.out / "work" / "results.md"
    results.write_text(scores := _scores(entries, endpoint))
    print(scores, flush=True)
    if options.faults:
        results.write_text(f"{scores}\n{(seeded := await _seeded(entries, options.faults, options.seed, endpoint))}")
        print(seeded)


def main(arguments: Sequence[str] | None = None) -> None:
    domains = load_domains()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, help="SOP-Bench's folder; without it, only the skills are compiled")
    parser.add_argument("--only", action="append", choices=[*domains, *skills.NAMES], help="may be repeated")
    parser.add_argument("--repairs", type=int, default=3)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    names = options.only or [*(domains if options.data else ()), *skills.NAMES]
    if not options.data and domains.keys() & names:
        parser.error("SOP-Bench's procedures need --data")
    subjects = [Procedure(options.data, domains[name]) if name in domains else Skill(name) for name in names]
    with serving(options.out / "requests") as endpoint:
        asyncio.run(measure(subjects, options, endpoint))


if __name__ == "__main__":
    main()
