"""Reads a spec that a caller gives as a path, as text or as a mapping, and checks it in the caller's process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interlock.contracts import verbs
from interlock.contracts.errors import Diagnostic, InterlockError
from interlock.contracts.names import is_address
from interlock.contracts.positions import Finding
from interlock.contracts.values import text_digest
from interlock.services.check.compiler import Compilation
from interlock.services.gateway.submissions import compile_text, spec_text
from interlock.services.parse.stage import parse
from interlock.services.project import Project, read_text

SpecSource = Path | str | Mapping[str, Any]


def file_of(spec: SpecSource) -> Path | None:
    """Returns the spec's file, or None if the spec was given as text or as a mapping."""
    is_text = isinstance(spec, str) and ("\n" in spec or spec.lstrip().startswith("{"))
    return None if is_text or isinstance(spec, Mapping) else Path(spec)


def text_of(spec: SpecSource) -> str:
    if file := file_of(spec):
        return read_text(file, "invalid_spec")
    return spec_text(dict(spec) if isinstance(spec, Mapping) else str(spec))


def compile_here(project: Project, text: str, principal: str | None) -> verbs.Compiled | None:
    """Compiles a spec against the project's own tools. Returns None if only the gateway knows enough to check it."""
    settings = project.settings
    if settings.on_nats and not (settings.tools or settings.models):
        return None
    if settings.oidc and is_address(principal or settings.default_principal):
        return None
    result = compile_in(project, text, principal or settings.default_principal)
    if result.lacks_workflow and (settings.on_nats or (project.folder / settings.journal).is_file()):
        return None
    return verbs.Compiled(result.report(), result.ir)


def compile_in(project: Project, text: str, principal: str | None) -> Compilation:
    """Compiles a spec against the project's own tools and folders of workflows."""
    return compile_text(text, project.catalog, project.settings, principal, project.workflows.library())


def stale_source(file: Path) -> Diagnostic | None:
    """Returns a warning if the spec was made from a written procedure that has since changed.

    Call this only for a spec that compiles.
    """
    if "digest" not in (text := text_of(file)):
        return None
    document = parse(text)
    source = document.value.get("source") or {}
    if not (source.get("path") and source.get("digest")):
        return None
    try:
        now = text_digest(read_text(file.parent / source["path"], "invalid_input"))
        message = f"{source['path']} has changed since this spec was made from it"
        hint = f"compile it again; or check it with `compile --verify`, and then record {now}"
    except InterlockError as error:
        now, message, hint = "", error.message, "correct the path"
    finding = Finding("invalid_spec", message, ("source", "digest"), hint, "warning")
    return None if now == source["digest"] else document.locate(finding)
