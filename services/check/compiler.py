"""The compiler's entry point: it turns a parsed spec into an IR, or into a list of everything wrong with the spec."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from interlock.contracts import policy as rules
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import Diagnostic
from interlock.contracts.ir import IR
from interlock.contracts.library import NO_WORKFLOWS, Library
from interlock.contracts.positions import Document, Finding
from interlock.contracts.settings import Settings
from interlock.contracts.spec import Spec
from interlock.contracts.values import digest
from interlock.contracts.views import Burden, CheckReport
from interlock.services.check import annotation, burden
from interlock.services.check.analysis import Analysis
from interlock.services.check.dataflow import analyse
from interlock.services.check.linking import Linker
from interlock.services.check.lowering import lower
from interlock.services.check.passes import (
    acceptance,
    branches,
    calls,
    capability,
    dependency,
    effect,
    interrupts,
    labels,
    policy,
    schema,
    tasks,
)
from interlock.services.check.structure import Structure, count_steps, read_structure

MAX_DIAGNOSTICS = 200
_SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Compilation:
    """The result of compiling a spec. `ir` is None if there is any error."""

    diagnostics: tuple[Diagnostic, ...]
    """Sorted by severity, errors first, and then by file and position."""
    workflow: str | None = None
    ir: IR | None = None
    burden: Burden = field(default_factory=Burden)
    analysis: Analysis | None = None

    @property
    def lacks_worker(self) -> bool:
        """Whether the spec names a capability that no worker offers."""
        return bool(self.analysis and any(map(capability.not_offered, self.analysis.family())))

    @property
    def lacks_workflow(self) -> bool:
        """Whether the spec calls a workflow that the library does not have."""
        family = self.analysis.family() if self.analysis else ()
        return any(facts.unlinked and facts.unlinked.is_missing for each in family for facts in each.facts.values())

    def report(self) -> CheckReport:
        return CheckReport(
            ok=self.ir is not None,
            diagnostics=self.diagnostics,
            burden=self.burden,
            workflow=self.workflow,
            ir=digest(self.ir.encode()) if self.ir else None,
        )


def compile_spec(
    document: Document, catalog: Catalog, settings: Settings, principal: str | None, library: Library = NO_WORKFLOWS
) -> Compilation:
    """Runs every pass, and lowers the spec if none finds an error. If `principal` is None, skips the policy pass."""
    structure = read_structure(document.value)
    if structure.spec is None:
        return Compilation(_in_order(map(document.locate, dict.fromkeys(structure.findings))))
    linker = Linker(library, count_steps(document.value))
    analysis = analyse(structure, structure.spec, catalog, linker)
    measured = burden.measure(analysis)
    found: list[Diagnostic] = []
    for each in analysis.family():
        found += _located(document, each, _findings(each, settings, principal))
        found += _located(document, each, burden.findings(each, measured if each is analysis else burden.measure(each)))
        found += calls.errors_within(each)
    passed = not any(diagnostic.severity == "error" for diagnostic in found)
    workflow = None if ("workflow",) in structure.broken else structure.spec.workflow
    ir = _lowered(document, analysis, linker) if passed else None
    for each, leak in labels.findings(analysis, ir) if ir else ():
        found, ir = [*found, *_located(document, each, [leak])], None
    return Compilation(_in_order(found), workflow, ir, measured, analysis)


def _findings(analysis: Analysis, settings: Settings, principal: str | None) -> list[Finding]:
    patterns = [pattern for rule in settings.policy for pattern in rule.require_approval]
    approved = {name for name in analysis.scopes if rules.matches(name, patterns)}
    return [
        *analysis.structure.findings,
        *schema.findings(analysis),
        *capability.findings(analysis),
        *(policy.findings(analysis, settings, principal) if principal else ()),
        *dependency.findings(analysis),
        *branches.findings(analysis),
        *interrupts.findings(analysis),
        *calls.findings(analysis),
        *effect.findings(analysis),
        *tasks.findings(analysis, approved),
        *acceptance.findings(analysis, approved),
    ]


def _lowered(document: Document, analysis: Analysis, linker: Linker) -> IR:
    """Lowers a checked spec to the IR.

    If any expression needs a note, the notes are appended to a copy of the spec, and that copy is analysed and lowered.
    Every expression in the IR then carries its note.
    """
    if not (noted := annotation.annotated(document.value, analysis)):
        return lower(analysis)
    linker.noted = {site: Structure(Spec.model_validate(value)) for site, value in noted.items()}
    structure = linker.noted.get((), analysis.structure)
    assert structure.spec
    return lower(analyse(structure, structure.spec, analysis.catalog, linker))


def _located(document: Document, analysis: Analysis, findings: Iterable[Finding]) -> list[Diagnostic]:
    """Places findings in the spec's own document or, if they are about a called workflow, in that one's."""
    if (call := analysis.call) is None:
        return [document.locate(finding) for finding in dict.fromkeys(findings)]
    located = map(call.callee.document.locate, dict.fromkeys(findings))
    return [replace(each, file=call.callee.file, call=call.id) for each in located]


def _in_order(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Sorts diagnostics. One that several calls of a workflow share is kept once."""
    distinct: dict[Diagnostic, Diagnostic] = {}
    for each in found:
        distinct.setdefault(replace(each, call=None), each)
    ordered = sorted(
        distinct.values(), key=lambda each: (_SEVERITIES.index(each.severity), each.file or "", each.line, each.column)
    )
    return tuple(ordered[:MAX_DIAGNOSTICS])
