"""Compares an agent that follows a SOP-Bench procedure as prose with the spec that the same model compiles.

    python -m ops.bench.prose.versus DATA OUT --config FILE --model CAP [--domain NAME] [--rows N] [--repeat K]

OUT gets the compiled specs, their reports and the compiler's replies.
"""

import argparse
import asyncio
from pathlib import Path
from typing import Any

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Rule
from interlock.contracts.views import Usage
from interlock.services.authoring.prose.compiling import Options
from interlock.services.authoring.prose.files import Job
from interlock.services.client import Client
from interlock.services.client.specs import SpecSource
from interlock.services.project import Project, read_text
from ops.bench.sop.domains import Domain, load_domains
from ops.bench.sop.rows import Row, cells, read_rows
from ops.bench.sop.scoring import outcome, score
from ops.bench.sop.trials import build_project


def prose_agent(text: str, domain: Domain, project: Project, model: str) -> dict[str, Any]:
    """Returns a spec of one agent step with the whole text and every read tool, and no check, repair or effect."""
    tools = [name for name, tool in project.catalog.items() if tool.kind == "read"]
    step = {
        "id": "answer",
        "agent": {"model": model, "prompt": text.replace("${", "${'${'}"), "tools": tools, "max_turns": 20},
        "with": {name: f"${{{name}}}" for name in domain.inputs},
        "schema": {"type": "object", "required": domain.scored, "properties": {name: {} for name in domain.scored}},
        "repairs": 0,
        "timeout": "10m",
        "on_error": {"verification_failed": "stop"},
    }
    return {
        "version": 1,
        "workflow": "prose",
        "intent": {"owner": "bench", "objective": "Follow the procedure for this case."},
        "inputs": {name: {} for name in domain.inputs},
        "capabilities": [model, *tools],
        "steps": [step, {"end": "${answer}"}],
        "acceptance": {"answered": "size(output) > 0"},
    }


async def scored(client: Client, spec: SpecSource, domain: Domain, rows: list[Row], repeat: int) -> str:
    declared, trials = (await client.lower(spec)).inputs, []
    sizes: list[int] = []
    for _ in range(repeat):
        cases = [{name: value for name, value in cells(row, domain.inputs).items() if name in declared} for row in rows]
        runs = [await client.run(spec, case) for case in cases]
        trials.append([outcome(run, row, domain.scored) for run, row in zip(runs, rows, strict=True)])
        sizes += [call.usage.input_tokens for run in runs for call in await client.prompts(run.run) if call.reply]
    found = score(trials)
    calls = f"{len(sizes)} model calls of {sum(sizes) / len(sizes):,.0f} input tokens" if sizes else "no model calls"
    return f"resolved {found.right} of {found.rows}, pass^{repeat} {found.always_right / found.rows:.0%}, {calls}"


async def compare(options: argparse.Namespace, domain: Domain) -> None:
    rows = read_rows(options.data, domain)
    built = build_project(options.data, domain, rows)
    source = Project.load(options.config).settings.models[options.model]
    policy = [*built.settings.policy, Rule(name="model", allow=[options.model])]
    project = Project(
        built.settings.model_copy(update={"models": {options.model: source}, "policy": policy}),
        options.out / "interlock.yaml",
    )
    project.tools = built.tools
    # Both arms are told what a case brings, and what its result is called.
    text = read_text(options.data / domain.name / "sop.txt", "invalid_input")
    text += (
        f"\n\n# The case\nIts inputs are {', '.join(domain.inputs)}. Its result must give {', '.join(domain.scored)}.\n"
    )
    prose = options.out / f"{domain.name}.md"
    prose.write_text(text)
    async with Client(project) as client:
        agent = prose_agent(text, domain, project, options.model)
        print(
            f"{domain.name}, prose: {await scored(client, agent, domain, rows[: options.rows], options.repeat)}",
            flush=True,
        )
        job = Job(
            project,
            project.settings.default_principal,
            prose,
            options.model,
            Usage(options.budget_tokens),
            lambda words: None,
        )
        try:
            report = await job.compile(prose.with_suffix(".yaml"), None, Options(options.repairs), overwrite=True)
        except InterlockError as error:
            print(f"{domain.name}, compiled: none ({error.message})")
            return
        cost, spec = report.usage + report.cached, prose.with_suffix(".yaml")
        result = await scored(client, spec, domain, rows[: options.rows], options.repeat) if report.ok else "refused"
        print(f"{domain.name}, compiled: {result}; compiling took {cost.tokens:,} tokens, ${cost.usd:.4f}")


def main(arguments: list[str] | None = None) -> None:
    domains = load_domains()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", type=Path, required=True, help="settings that name the model")
    parser.add_argument("--model", default="model.default")
    parser.add_argument("--domain", action="append", choices=list(domains))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--repairs", type=int, default=3)
    parser.add_argument("--budget-tokens", type=int, default=0, help="for each compile")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.domain or domains:
        asyncio.run(compare(options, domains[name]))


if __name__ == "__main__":
    main()
