"""Compiles ten short procedures with a real model, with validation off and on, and runs their labelled cases.

    python -m ops.bench.prose.compiling FOLDER --base-url URL [--name openai:MODEL]

FOLDER gets the specs, the reports and the model's replies, which both arms share.
"""

import argparse
import asyncio
import inspect
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from pydantic import create_model

from interlock.contracts import Toolbox
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.views import Usage
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.authoring.prose.compiling import Options
from interlock.services.authoring.prose.files import Job
from interlock.services.client import Client
from interlock.services.project import Project

PROCEDURES = Path(__file__).with_name("procedures.yaml")


def project_for(procedure: dict[str, Any], folder: Path, model: dict[str, Any], current: dict[str, Any]) -> Project:
    """Builds a project whose only tool returns `current`, whatever code it is asked for."""
    fields: dict[str, Any] = {name: (type(value), ...) for name, value in procedure["cases"][0][0].items()}
    record = create_model("Record", **fields)

    def look_up(code: str) -> Any:
        return record(**current)

    look_up.__annotations__["return"] = record
    settings = {"journal": ":memory:", "models": {"model.default": model}, "policy": [{"name": "all", "allow": ["*"]}]}
    project = Project(Settings.model_validate(settings), folder / "interlock.yaml")
    project.tools = {procedure["tool"]: PythonAdapter(Toolbox().read(procedure["tool"], authoritative=True)(look_up))}
    return project


async def grade(name: str, procedure: dict[str, Any], folder: Path, model: dict[str, Any], options: Options) -> str:
    current: dict[str, Any] = {}
    project, prose = project_for(procedure, folder, model, current), folder / f"{name}.md"
    spec = folder / f"{name}-{'on' if options.validate else 'off'}.yaml"
    prose.write_text(procedure["text"])
    try:
        report = await Job(project, "local", prose, "model.default", Usage(), lambda words: None).compile(
            spec, None, options, True
        )
    except InterlockError as error:
        if error.code != "verification_failed":
            raise
        return "refused"
    if not report.ok:
        return "refused"
    async with Client(project) as client:
        declared = (await client.lower(spec)).inputs
        for record, label in procedure["cases"]:
            current.update(record)
            # The model chose the spec's inputs. An input that is named like a field of the record gets that field's
            # value.
            run = await client.run(spec, {key: record.get(key, "case-1") for key in declared})
            if run.status != "succeeded" or list(run.output.values()) != [label]:
                return "accepted though wrong"
    return "right"


async def main(options: argparse.Namespace) -> None:
    model = {"name": options.name, "base_url": options.base_url, "temperature": 0, "max_tokens": options.max_tokens}
    options.folder.mkdir(parents=True, exist_ok=True)
    grades: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for name, procedure in yaml.safe_load(PROCEDURES.read_text()).items():
        for validate, tally in grades.items():
            tally[
                found := await grade(
                    name, procedure, options.folder, model, Options(options.repairs, validate=validate)
                )
            ] += 1
            print(f"{name}, validation {'on' if validate else 'off'}: {found}", flush=True)
    for validate, tally in grades.items():
        print(f"validation {'on' if validate else 'off'}: {dict(tally)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=inspect.cleandoc(__doc__ or ""))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--name", default="openai:local")
    parser.add_argument("--repairs", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=350)
    asyncio.run(main(parser.parse_args()))
