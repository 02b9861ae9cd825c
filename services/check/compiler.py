"""The compiler's entry point: it turns a parsed spec into an IR, or into a list of everything wrong with the spec."""

from dataclasses import dataclass, field

from interlock.contracts import policy as rules
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import Diagnostic
from interlock.contracts.ir import IR
from interlock.contracts.positions import Document, Finding
from interlock.contracts.settings import Settings
from interlock.contracts.spec import Spec
from interlock.contracts.values import digest
from interlock.contracts.views import Burden, CheckReport
from interlock.services.check import annotation, burden
from interlock.services.check.analysis import Analysis
from interlock.services.check.dataflow import analyse
from interlock.services.check.lowering import lower
from interlock.services.check.passes import acceptance, capability, dependency, effect, labels, policy, schema, tasks
from interlock.services.check.structure import Structure, read_structure

MAX_DIAGNOSTICS = 200
_SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Compilation:
    """The result of compiling a spec. `ir` is None if there is any error."""

    diagnostics: tuple[Diagnostic, ...]
    """Sorted by severity, errors first, and then by position."""
    workflow: str | None = None
    ir: IR | None = None
    burden: Burden = field(default_factory=Burden)
    analysis: Analysis | None = None

    @property
    def lacks_worker(self) -> bool:
        """Whether the spec names a capability that no worker offers."""
        return bool(self.analysis and capability.not_offered(self.analysis))

    def report(self) -> CheckReport:
        return CheckReport(
            ok=self.ir is not None,
            diagnostics=self.diagnostics,
            burden=self.burden,
            workflow=self.workflow,
            ir=digest(self.ir.encode()) if self.ir else None,
        )


def compile_spec(document: Document, catalog: Catalog, settings: Settings, principal: str | None) -> Compilation:
    """Runs every pass, and lowers the spec if none finds an error. If `principal` is None, skips the policy pass."""
    structure = read_structure(document.value)
    if structure.spec is None:
        return Compilation(_locate(document, structure.findings))
    analysis = analyse(structure, structure.spec, catalog)
    measured = burden.measure(analysis)
    patterns = [pattern for rule in settings.policy for pattern in rule.require_approval]
    approved = {name for name in analysis.scopes if rules.matches(name, patterns)}
    findings = [
        *structure.findings,
        *schema.findings(analysis),
        *capability.findings(analysis),
        *(policy.findings(analysis, settings, principal) if principal else ()),
        *dependency.findings(analysis),
        *effect.findings(analysis),
        *tasks.findings(analysis, approved),
        *acceptance.findings(analysis, approved),
        *burden.findings(analysis, measured),
    ]
    passed = not any(finding.severity == "error" for finding in findings)
    workflow = None if ("workflow",) in structure.broken else structure.spec.workflow
    ir = _lowered(document, analysis) if passed else None
    if ir and (leaks := list(labels.findings(analysis, ir))):
        findings, ir = [*findings, *leaks], None
    return Compilation(_locate(document, findings), workflow, ir, measured, analysis)


def _lowered(document: Document, analysis: Analysis) -> IR:
    """Lowers a checked spec to the IR.

    If any expression needs a note, the notes are appended to a copy of the spec, and that copy is analysed and lowered.
    Every expression in the IR then carries its note.
    """
    if (noted := annotation.annotated(document.value, analysis)) is None:
        return lower(analysis)
    spec = Spec.model_validate(noted)
    return lower(analyse(Structure(spec), spec, analysis.catalog))


def _locate(document: Document, findings: list[Finding]) -> tuple[Diagnostic, ...]:
    located = [document.locate(finding) for finding in dict.fromkeys(findings)]
    located.sort(key=lambda each: (_SEVERITIES.index(each.severity), each.line, each.column))
    return tuple(located[:MAX_DIAGNOSTICS])
