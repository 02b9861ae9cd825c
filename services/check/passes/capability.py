"""The capability pass: every capability that is used is declared, and some worker offers it."""

from collections.abc import Iterator

from interlock.contracts.errors import ErrorCode, did_you_mean
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis

CODE: ErrorCode = "unsupported_capability"
NOT_OFFERED = "no worker offers"


def findings(analysis: Analysis) -> Iterator[Finding]:
    catalog, broken = analysis.catalog, analysis.form.broken
    used = {usage.capability for _, usage in analysis.usages()}

    def offer_hint(name: str) -> str:
        if not catalog:
            return "there are no tools at all: interlock.yaml is empty or has no `tools`, or no worker has started"
        return did_you_mean(name, catalog) or "add its tool under `tools` in interlock.yaml, or start its worker"

    # A misspelt name is one mistake, though the name that was meant then looks unused or undeclared.
    guesses = {offer_hint(name) for name in (used | analysis.scopes.keys()) - catalog.keys()}
    meant = {name for name in catalog if guesses and did_you_mean(name, [name]) in guesses}
    seen: set[str] = set()
    told: set[str] = set()
    for index, grant in enumerate(analysis.spec.capabilities):
        path = ("capabilities", index)
        if grant.name in seen:
            yield Finding("invalid_spec", f"{grant.name} is declared twice", path, "keep one, and join scopes with &&")
        elif grant.name not in catalog:
            yield Finding(CODE, f"{NOT_OFFERED} {grant.name}", path, offer_hint(grant.name))
        elif grant.name not in used and grant.name not in meant and not broken:
            yield Finding(CODE, f"{grant.name} is declared, but no step uses it", path, "remove it", "warning")
        seen.add(grant.name)
    for facts, usage in analysis.usages():
        name = usage.capability
        unpriced = name in catalog and catalog[name].kind == "model" and catalog[name].usd_per_token is None
        if unpriced and analysis.spec.telemetry.budget.usd is not None and name not in told:
            told.add(name)
            hint = "give it `price: {input: ..., output: ...}` in interlock.yaml, in dollars per million tokens"
            yield Finding(CODE, f"{name} has no known price, so the dollar budget cannot be enforced", usage.path, hint)
        if name in seen or name in meant or ("capabilities",) in broken:
            continue
        if name in catalog:
            yield Finding(
                CODE, f"{facts.name} uses {name}, which is not declared", usage.path, "add it to `capabilities`"
            )
        else:
            yield Finding(CODE, f"{NOT_OFFERED} {name}", usage.path, offer_hint(name))
