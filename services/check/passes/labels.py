"""The labels pass refuses a step's label that may hold a secret. It reads the IR, so it runs after the others."""

from collections.abc import Iterator

from interlock.contracts.errors import path_text
from interlock.contracts.ir import IR
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis
from interlock.services.check.secret_flow import SecretFlow


def findings(analysis: Analysis, ir: IR) -> Iterator[tuple[Analysis, Finding]]:
    """Yields each finding with the analysis of the spec that it is about."""
    if not any(step.labels for step in ir.steps.values()):
        return
    paths = {
        path_text(each.placed(facts.path)): (each, facts.path)
        for each in analysis.family()
        for facts in each.with_proposable()
    }
    for step, label, name in SecretFlow(ir, analysis.catalog).secret_labels():
        message = f"the label {label} may hold a secret from {name or 'its step'}, and lists show labels as clear text"
        hint = "label the run by a value that is not confidential, redacted or writeOnly, nor made from one that is"
        within, path = paths[step.path]
        yield within, Finding("invalid_spec", message, (*path, "labels", label), hint)
