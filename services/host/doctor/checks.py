"""`interlock doctor`, which reports what is wrong with a deployment and how to fix it. It changes nothing lasting."""

import os
import stat
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from interlock.contracts import policy
from interlock.contracts.errors import InterlockError
from interlock.contracts.policy_mistakes import mistakes
from interlock.contracts.views import Diagnosis
from interlock.services.commit.attest import load_signing_key
from interlock.services.host.doctor.notice_checks import notice_diagnoses
from interlock.services.host.doctor.policy_checks import policy_warnings
from interlock.services.host.doctor.remote_tool_checks import remote_tool_warnings
from interlock.services.host.doctor.set_aside_checks import set_aside_warnings
from interlock.services.host.doctor.throttle_checks import throttle_warnings
from interlock.services.host.maintenance import left_behind
from interlock.services.host.open_runs import examine_project, look_first_warnings
from interlock.services.project import Project


async def examine(config: Path | None) -> AsyncIterator[Diagnosis]:
    """Yields a diagnosis for each check of the settings, the tools, the signing key and the journal."""
    try:
        project = Project.load(config)
    except InterlockError as error:
        fix = "correct the file; `interlock schema settings` describes it"
        yield Diagnosis("settings", "error", error.message, fix)
        return
    for found in (*_settings(project), *_tools(project), *_keys(project), *notice_diagnoses(project.settings)):
        yield found
    has_runs = False
    try:
        if project.settings.on_nats and (warning := await left_behind.embedded_warning(project, "JOURNAL")):
            yield warning
        if closed := await left_behind.closed_error(project):
            yield closed
        elif project.settings.on_nats:
            from interlock.services.host.doctor.nats_checks import examine_server

            async for found in examine_server(project):
                yield found
                has_runs |= (found.check, found.status) == ("streams", "ok")
        elif (file := project.folder / project.settings.journal).exists():
            has_runs = True
            yield _file_permissions("journal", file, "whoever can write it can act as any principal")
        else:
            yield Diagnosis("journal", "ok", f"{file} will be created on first use")
        for found in [*await examine_project(project), *await set_aside_warnings(project)] if has_runs else ():
            yield found
    except InterlockError as error:
        yield Diagnosis("journal", "error", error.message, "fix this, then run doctor again for the remaining checks")


def _settings(project: Project) -> Iterator[Diagnosis]:
    settings = project.settings
    yield Diagnosis("settings", "ok", f"{len(settings.principals)} principals and {len(settings.policy)} rules")
    for message, fix in policy_warnings(settings):
        yield Diagnosis("settings", "warning", message, fix)


def _tools(project: Project) -> Iterator[Diagnosis]:
    try:
        catalog = project.catalog
    except InterlockError as error:
        yield Diagnosis("tools", "error", error.message, "correct the tool, or its entry in the settings")
        return
    yield Diagnosis("tools", "ok", f"{len(catalog)} capabilities load")
    for mistake in mistakes(project.settings, catalog) if catalog else ():
        yield Diagnosis("settings", "warning", mistake.message, mistake.hint)
    yield from look_first_warnings(project.settings, catalog)
    for message, fix in throttle_warnings(project.settings, catalog):
        yield Diagnosis("settings", "warning", message, fix)
    for name, tool in catalog.items():
        if not any(policy.matches(name, rule.allow) for rule in project.settings.policy):
            fix = "add it to a rule's `allow`, or remove it; a tool that is only a look-up or a rollback needs no rule"
            yield Diagnosis("tools", "warning", f"no rule allows {name}", fix)
        if tool.kind == "effect" and not (
            tool.can_reconcile or (tool.idempotent_for_s and tool.settles_within_s is not None)
        ):
            fix = "give it a reconcile function, or idempotent_for and settles_within"
            yield Diagnosis("tools", "warning", f"after a crash, {name} will always need a person", fix)
    for message, fix in remote_tool_warnings(project.settings):
        yield Diagnosis("tools", "warning", message, fix)
    for name, model in project.settings.models.items():
        if model.key_variable and not os.environ.get(model.key_variable):
            fix = f"set {model.key_variable} where execute runs"
            yield Diagnosis("tools", "warning", f"{name} has no API key in this environment", fix)


def _keys(project: Project) -> Iterator[Diagnosis]:
    file = project.folder / project.settings.signing_key
    if not file.exists():
        yield Diagnosis("keys", "ok", "there is no signing key here; commit makes one where it first runs")
        return
    try:
        load_signing_key(file)
        yield _file_permissions("keys", file, "whoever can read it can sign attestations")
    except InterlockError as error:
        yield Diagnosis("keys", "error", error.message, "restore it from a backup, or remove it to have a new one made")


def _file_permissions(check: str, file: Path, why: str) -> Diagnosis:
    """Warns if other users have access to a file. `why` says what that access would let them do."""
    if file.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP):
        return Diagnosis(check, "warning", f"{file} is open to other users, and {why}", f"chmod 600 {file}")
    return Diagnosis(check, "ok", f"{file} is sound and private")
