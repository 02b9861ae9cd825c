"""Reads the surface of the installed Interlock from outside: its help, its schemas, and real calls.

To record a release, install it from a checkout of its own. Then, from the root of this one:

    ../release/.venv/bin/python -m tests.surface.survey tests/surface/releases/COMMIT

Add a folder for each release, and never change one. A call that is changed here no longer matches its recorded facts,
so only add calls.
"""

import asyncio
import json
import re
import sys
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import nats

from tests.golden.deployment import SPECS, deployed
from tests.surface import importable
from tests.surface.facts import needs, of_json, of_schema

SCHEMAS = ("spec", "settings", "scenarios", "ir", "envelope")
MOVING_VERBS = ("submit", "run", "approve", "reject", "answer", "signal", "cancel")
FOREIGN_SPEC = {
    "version": "1.0",
    "workflowId": "draft",
    "intent": {"owner": "finance", "objective": "Price an order."},
    "inputs": [{"name": "order", "type": "string"}],
    "capabilities": [{"name": "price"}],
    "stages": [{"id": "cost", "dependsOn": [], "capability": "price", "output": "cost", "effect": "none"}],
    "acceptance": [{"id": "priced", "kind": "test", "target": "cost", "expected": "It has a price"}],
}
ROUTES = (
    *(
        (method, path)
        for method in ("GET", "HEAD")
        for path in ("/", "/runs", "/runs/r-1", "/tasks/r-1.1", "/sign-in", "/healthz")
    ),
    *(("POST", path) for path in ("/sign-in", "/sign-out", "/tasks/r-1.1", "/runs/r-1/cancel", "/runs/r-1/resume")),
)


def _rows(text, heading):
    """The entries under one heading of a help page, each joined into one line."""
    section = re.search(rf"^{heading}:\n((?:  .*\n)+)", text, re.MULTILINE)
    return [re.sub(r"\n +", " ", row).strip() for row in re.split(r"\n(?=  \S)", section[1])] if section else []


def commands(shell):
    yield f"interlock --version prints {shell('--version').out.split()[0]}"
    for command in (row.split()[0] for row in _rows(shell("--help").out, "Commands")):
        name, text = f"interlock {command}", shell(command, "--help").out
        arguments, options = _rows(text, "Arguments"), _rows(text, "Options")
        required = [str(position) for position, row in enumerate(arguments) if "required]" in row]
        for position, row in enumerate(arguments):
            yield f"{name} takes argument {position}"
            if "..." in row.split()[0]:
                yield f"{name} takes argument {position} many times"
        for row in options:
            usage = row.partition("  ")[0].split()
            flags = [word.rstrip(",") for word in usage if word.startswith("-")]
            required += flags[-1:] if "required]" in row else []
            for flag in flags:
                yield f"{name} takes {flag}{'' if usage[-1].startswith('-') else ' VALUE'}"
            if default := re.search(r"\[default: ([^;\]]+)", row):
                yield f"{name} defaults {flags[0]} to {default[1]}"
        yield needs(name, required)


def schemas(shell):
    for name in SCHEMAS:
        yield from of_schema(name, shell.json("schema", name))


def documents(deployment):
    """What each command prints under `--json`, and how it exits."""
    folder, found = deployment.folder, []
    files = {f"{name}.yaml": text for name, text in SPECS.items()} | {
        "large.json": '{"order": "large", "amount": 1000}',
        "number.json": "42",
        "text.json": '"text"',
        "cases.csv": "id,order,expect\nfirst,a,text\n",
        "procedure.md": "# Paying\n\nThe clerk must pay each order.\n",
        "draft.json": json.dumps(FOREIGN_SPEC),
        "broken.yaml": "journal: [",
    }
    (folder / "faults").mkdir()
    (folder / "faults/unknown.lose-reply").touch()
    (folder / "faults/failed.broken").touch()
    for name, text in files.items():
        (folder / name).write_text(text)

    def call(line, *more):
        result = deployment.shell(*line.split(), *more, "--json", status=None)
        found.append(f"interlock {line} exits {result.status}")
        found.extend(_outcome(f"interlock {line}", result.json))
        found.extend(of_json(f"interlock {line.split()[0]} prints ", result.json))
        return result.json

    def run(workflow, order):
        (folder / "order.json").write_text(json.dumps({"order": order}))
        return call(f"run {workflow}.yaml --input order.json --id {order}")

    for line in ("check pay.yaml", "check invalid.yaml", "lower invalid.yaml", "graph pay.yaml", "publish pay.yaml"):
        call(line)
    found.extend(f"interlock lower prints .{key}" for key in deployment.shell.json("lower", "pay.yaml"))
    [task] = call("run pay --input large.json --id large")["tasks"]
    call("tasks --run large --limit 1")
    call("approve large.1 --as clerk --hash", task["hash"])
    call("approve large.1 --as lead --hash sha256:0")
    call("approve large.1 --as lead --hash", task["hash"])
    call("reject large.1 --as lead")
    run("checked", "review")
    call("reject review.1 --as lead --reason no")
    run("asking", "question")
    call("answer question.1 --as lead --value text.json")
    call("answer question.1 --as lead --value number.json")
    run("wiring", "unknown")
    call("resolve unknown.1 --as admin --receipt text.json")
    run("signalled", "signal")
    call("signal signal delivered --value text.json")
    run("signalled", "cancel")
    call("cancel cancel --rollback")
    run("priced", "failed")
    call("resume failed")
    run("invalid", "invalid")
    run("agent", "agent")
    run("secret", "secret")
    for line in (
        "runs --limit 20",
        "show agent --prompts",
        "journal secret",
        "attestation large",
        "key --all",
        "audit large",
        "replay large --spec pay.yaml",
        "erase secret --as admin",
        "show missing",
        "no-such-command",
        "runs --config broken.yaml",
        "init fresh",
        "test pay.yaml --generate --trials 10",
        "eval pay.yaml cases.csv --skip-effects",
        "compile procedure.md --verify pay.yaml",
        "import draft.json",
        "doctor",
    ):
        call(line)
    (folder / "logins.yaml").write_text("nats: {logins: logins}\n")
    call("nats-config --config logins.yaml")
    return found


def _outcome(subject, document):
    if isinstance(document.get("error"), dict):
        yield f"{subject} gives the error {document['error']['code']}"
    for key in ("ok", "status"):
        if key in document:
            yield f"{subject} gives {key} {json.dumps(document[key])}"


async def bus(url):
    """Each verb with each of its fields, through a plain NATS client."""
    names, found = ("clerk", "lead", "admin"), []
    clients = {name: await nats.connect(url, inbox_prefix=f"_INBOX.{name}") for name in names}
    statuses = await clients["clerk"].subscribe("interlock.status.clerk.*")
    tasks = await clients["clerk"].subscribe("interlock.tasks.lead")

    async def ask(principal, verb, **body):
        subject = f"interlock.submit.{principal}" if verb == "submit" else f"interlock.api.{principal}.{verb}"
        reply = json.loads((await clients[principal].request(subject, json.dumps(body).encode(), timeout=30)).data)
        outcome = {"ok": reply["ok"], "error": None if reply["ok"] else reply["error"]}
        found.extend(_outcome(f"{subject} with {' '.join(body) or 'nothing'}", outcome))
        # How far a run has moved by the time of the reply is a race, so only the outermost keys count.
        found.extend(of_json(f"{verb} replies ", dict.fromkeys(reply) if verb in MOVING_VERBS else reply))
        return reply

    async def status(run, wanted):
        while True:
            message = await statuses.next_msg(timeout=30)
            view = json.loads(message.data)
            if (message.subject, view["status"]) == (f"interlock.status.clerk.{run}", wanted):
                found.extend(of_json("interlock.status.PRINCIPAL.RUN carries ", view))
                return view

    async def parked(run, workflow, **inputs):
        await ask("clerk", "submit", id=run, spec=SPECS[workflow], inputs={"order": run, **inputs})
        return next(iter((await status(run, "waiting"))["tasks"]), None)

    task = await parked("bus", "secret", amount=1000)
    found.extend(of_json("interlock.tasks.PRINCIPAL carries ", json.loads((await tasks.next_msg(timeout=30)).data)))
    await ask("lead", "tasks", run="bus", limit=1)
    await ask("clerk", "show", run="bus", parts=True)
    await ask("lead", "approve", task=task["id"], hash=task["hash"])
    await status("bus", "succeeded")
    key = (await ask("clerk", "key"))["key"]
    for verb in ("status", "show", "prompts", "attestation", "resume"):
        await ask("clerk", verb, run="bus")
    await ask("clerk", "audit", run="bus", key=key)
    await ask("clerk", "journal", run="bus", sealed=True)
    await ask("admin", "erase", run="bus")
    task = await parked("bus-reject", "pay", amount=1000)
    await ask("lead", "reject", task=task["id"], hash=task["hash"], reason="no")
    await ask("lead", "answer", task=(await parked("bus-answer", "asking"))["id"], value=1)
    await parked("bus-signal", "signalled")
    await ask("clerk", "signal", run="bus-signal", name="delivered", value="text", id="once")
    await parked("bus-cancel", "signalled")
    await ask("clerk", "cancel", run="bus-cancel", rollback=True)
    # A decision that is repeated is accepted, and one that is contradicted is a conflict.
    await ask("admin", "resolve", task="unknown.1", receipt="text")
    await ask("admin", "resolve", task="unknown.1", not_applied=True)
    await ask("clerk", "runs", status="succeeded", workflow="pay", limit=1, before="unknown")
    await ask("clerk", "check", spec=SPECS["pay"])
    await ask("clerk", "publish", spec=SPECS["pay"])
    await ask("clerk", "submit", id="bus-named", workflow="pay", inputs={"order": "bus-named"})
    await ask("clerk", "run", id="bus-named", workflow="pay", inputs={"order": "bus-named"})
    await ask("clerk", "show", no_such_field=1)
    for client in clients.values():
        await client.close()
    return found


def _request(url, method, path):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def console(shell):
    """Signed out, a route that exists sends its visitor to sign in. Any other is 404 or 405."""
    ready = shell.start("console", "--port", "0").ready
    yield from of_json("interlock console prints ", ready)
    for method, path in ROUTES:
        yield f"{method} {path} answers {_request(ready['url'], method, path)[0]}"


def metrics(ready):
    yield from of_json("interlock serve prints ", ready)
    for path in ("/healthz", "/readyz", "/metrics"):
        yield f"GET {path} answers {_request(ready['http'], 'GET', path)[0]}"
    text = _request(ready["http"], "GET", "/metrics")[1]
    for name, kind in re.findall(r"^# TYPE (interlock_\w+) (\w+)", text, re.MULTILINE):
        yield f"{name} is a {kind}"
    for name, labels in re.findall(r"^(interlock_\w+)\{(.*)\} ", text, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            yield f"{name} has {label}" + ("" if label in ("capability", "le") else f"={value}")


def survey(folder):
    """The facts, by section."""
    with deployed(folder, "jetstream") as deployment:
        shell = deployment.shell
        worker = shell.start("serve", "all", "--http", "0")
        return {
            "commands": set(commands(shell)),
            "schemas": set(schemas(shell)),
            "documents": set(documents(deployment)),
            "bus": set(asyncio.run(bus(deployment.nats.url))),
            "console": set(console(shell)),
            "metrics": set(metrics(worker.ready)),
            "python": set(importable.facts()),
        }


def main(destination):
    with tempfile.TemporaryDirectory() as folder:
        sections = survey(Path(folder))
    destination.mkdir(parents=True)
    for name, found in sections.items():
        (destination / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(found)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
