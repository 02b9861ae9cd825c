"""How many seeded faults each layer of `compile --verify` catches in the SOP-Bench specs.

    python -m ops.bench.prose.catching FOLDER [--config FILE --model CAP] [--domain NAME]

A fault is caught by the first layer that says something that it does not say of the unchanged spec.
"""

import argparse
import asyncio
from collections import Counter
from dataclasses import replace
from pathlib import Path

from interlock.contracts import documents
from interlock.contracts.views import Usage
from interlock.services.authoring.prose import clauses
from interlock.services.authoring.prose.model_client import ModelClient
from interlock.services.authoring.prose.review import Review, Reviewer
from interlock.services.authoring.yaml_writer import as_yaml
from interlock.services.project import Project, read_text
from ops.bench.prose.faults import KINDS, seeded
from ops.bench.sop.domains import load_domains
from ops.bench.sop.rows import read_rows
from ops.bench.sop.trials import build_project


def alarms(review: Review) -> Counter[tuple[str, ...]]:
    """Counts a review's violations, ignoring step names (which shift when one is dropped) and a model's wording."""
    return Counter(
        (
            each.layer,
            each.kind,
            each.clause or "",
            each.message.partition(" ")[2] if each.layer == "obligations" else "",
        )
        for each in review.violations
    )


async def main(options: argparse.Namespace) -> None:
    model_client = None
    if options.model:
        project = Project.load(options.config)
        model_client = ModelClient(
            project, options.model, project.settings.default_principal, Usage(), lambda words: None
        )
    caught: Counter[tuple[str, str]] = Counter()
    domains = load_domains()
    for domain in (domains[name] for name in options.domain or domains):
        project, prose = (
            build_project(options.folder, domain, read_rows(options.folder, domain)),
            read_text(options.folder / domain.name / "sop.txt", "invalid_input"),
        )
        reviewer = Reviewer(project, project.settings.default_principal, prose, clauses.split(prose), model_client)
        spec = documents.load(domain.spec.read_text(), "invalid_spec").value
        unchanged = await reviewer.review(as_yaml(spec), thorough=True)
        print(f"{domain.name}, unchanged: {dict(Counter(each.kind for each in unchanged.violations))}", flush=True)
        for kind, faulty in seeded(spec, options.per_kind, options.seed):
            # The model is asked only about what the other layers have missed.
            for each in (replace(reviewer, model_client=None), *([reviewer] if model_client else [])):
                if new := alarms(await each.review(as_yaml(faulty), thorough=True)) - alarms(unchanged):
                    break
            caught[kind, layer := next((layer for layer, *_ in new), "missed")] += 1
            if model_client:
                print(f"{domain.name}, {kind}: {layer}", flush=True)
    layers = [*unchanged.layers, "missed"]
    print(f"\n| Fault | Seeded | {' | '.join(layers)} |\n|---|{'--:|' * (len(layers) + 1)}")
    for kind in KINDS:
        total = sum(caught[kind, layer] for layer in layers)
        print(f"| {kind} | {total} | {' | '.join(f'{caught[kind, layer] / max(total, 1):.0%}' for layer in layers)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", type=Path, help="settings that name the model")
    parser.add_argument("--model", help="also apply the judge and the dry runs, with this capability")
    parser.add_argument("--domain", action="append", choices=list(load_domains()))
    parser.add_argument("--per-kind", type=int, default=12, help="faults of each kind in each spec, at most")
    parser.add_argument("--seed", type=int, default=1)
    asyncio.run(main(parser.parse_args()))
