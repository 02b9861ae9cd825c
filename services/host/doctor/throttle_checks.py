"""`doctor`'s checks of the throttles. They find a throttle that limits nothing, or that would fail every call."""

from collections.abc import Iterator

from interlock.contracts import policy
from interlock.contracts.capabilities import Capability, Catalog
from interlock.contracts.cel import expressions
from interlock.contracts.errors import did_you_mean
from interlock.contracts.settings import Settings
from interlock.services.host.doctor.policy_checks import Concern


def throttle_warnings(settings: Settings, catalog: Catalog) -> Iterator[Concern]:
    for throttle in settings.throttle:
        pattern = throttle.capability
        matched = [each for name, each in catalog.items() if policy.matches(name, [pattern])]
        if not matched:
            fix = did_you_mean(pattern.lower(), catalog) or "correct it in interlock.yaml, or remove it"
            yield f"the throttle on {pattern} matches no capability", fix
        for capability in matched:
            if throttle.per:
                yield from _missing_argument(throttle.per, capability)


def _missing_argument(per: str, capability: Capability) -> Iterator[Concern]:
    """Warns if `per` is a path into `args` that starts with an argument which the tool does not take."""
    node, field = expressions.parse(per), None
    while node.kind == "select":
        node, field = node.children[0], node.name
    schema = capability.arguments if isinstance(capability.arguments, dict) else {}
    if field is None or node.name != "args" or schema.get("additionalProperties") is not False:
        return
    if field not in (known := schema.get("properties", {})):
        message = f"a throttle is per {per}, and {capability.name} takes no {field}, so every call of it will fail"
        yield message, did_you_mean(field, known) or "correct `per`, or narrow the throttle's `capability`"
