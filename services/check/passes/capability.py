"""The capability pass checks that the spec declares every capability that it uses, and that a worker offers each."""

from collections.abc import Iterator

from interlock.contracts.errors import ErrorCode, closest, did_you_mean
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis

CODE: ErrorCode = "unsupported_capability"


def not_offered(analysis: Analysis) -> set[str]:
    """Returns the capabilities that the spec declares or uses, but that are missing from the catalog."""
    return {*analysis.scopes, *(usage.capability for _, usage in analysis.usages())} - analysis.catalog.keys()


def findings(analysis: Analysis) -> Iterator[Finding]:
    catalog, broken = analysis.catalog, analysis.structure.broken
    used = {usage.capability for each in analysis.family() for _, usage in each.usages()}
    is_whole = not any(each.structure.broken for each in analysis.family())
    is_whole &= not any(facts.unlinked for each in analysis.family() for facts in each.facts.values())
    has_usd_budget = analysis.lineage()[0].spec.telemetry.budget.usd is not None

    def offer_hint(name: str) -> str:
        if not catalog:
            return "there are no tools at all: interlock.yaml is empty or has no `tools`, or no worker has started"
        return did_you_mean(name, catalog) or "add its tool under `tools` in interlock.yaml, or start its worker"

    # A misspelt name is reported once. The name that was meant is not also reported as unused or undeclared.
    meant = {closest(name, catalog) for name in not_offered(analysis)}
    seen: set[str] = set()
    reported: set[str] = set()
    for index, grant in enumerate(analysis.spec.capabilities):
        path = ("capabilities", index)
        if grant.name in seen:
            yield Finding("invalid_spec", f"{grant.name} is declared twice", path, "keep one, and join scopes with &&")
        elif grant.name not in catalog:
            yield Finding(CODE, f"no worker offers {grant.name}", path, offer_hint(grant.name))
        elif grant.name not in used and grant.name not in meant and is_whole:
            yield Finding(CODE, f"{grant.name} is declared, but no step uses it", path, "remove it", "warning")
        seen.add(grant.name)
    for facts, usage in analysis.usages():
        name = usage.capability
        unpriced = name in catalog and catalog[name].kind == "model" and catalog[name].usd_per_token is None
        if unpriced and has_usd_budget and name not in reported:
            reported.add(name)
            hint = "give it `price: {input: ..., output: ...}` in interlock.yaml, in dollars per million tokens"
            yield Finding(CODE, f"{name} has no known price, so the dollar budget cannot be enforced", usage.path, hint)
        if name in seen or name in meant or ("capabilities",) in broken:
            continue
        if name in catalog:
            message = f"{facts.name} uses {name}, which is not declared"
            yield Finding(CODE, message, usage.path, "add it to `capabilities`")
        else:
            yield Finding(CODE, f"no worker offers {name}", usage.path, offer_hint(name))
    for facts in () if ("capabilities",) in broken else analysis.facts.values():
        called = facts.callee.family() if facts.callee else ()
        inner = {usage.capability for each in called for _, usage in each.usages()}
        if undeclared := sorted((inner & catalog.keys()) - seen):
            names = ", ".join(undeclared)
            message = f"{facts.name} calls a workflow that uses what this spec does not declare: {names}"
            hint = f"add {names} to `capabilities`"
            yield Finding(CODE, message, (*facts.path, "workflow"), hint)
