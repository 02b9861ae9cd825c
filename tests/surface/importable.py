"""The names that a user may import: the tool API, the client, and the types that those take and return."""

import dataclasses
import inspect
from importlib import import_module
from typing import Literal, get_args, get_origin

from tests.surface.facts import needs

NAMES = {
    "interlock.contracts": "Context NotApplied ToolError Toolbox TransientError",
    "interlock.contracts.errors": "Diagnostic Failure InterlockError Unavailable",
    "interlock.contracts.ir": "IR",
    "interlock.contracts.prompts": "Message Prompt ToolCall",
    "interlock.contracts.settings": "Settings",
    "interlock.contracts.tools": "Context Duration Effect NotApplied Tool ToolError Toolbox TransientError",
    "interlock.contracts.values": "Json",
    "interlock.contracts.views": (
        "AuditReport Burden CheckReport EffectState EffectView Exchange Publication Run RunStatus RunSummary "
        "StepBurden StepView Task Usage"
    ),
    "interlock.journal.export": "Export Line",
    "interlock.services.client": "AuditReport CheckReport Client InterlockError Publication Run RunSummary Task",
    "interlock.services.client.client": "Client",
    "interlock.services.client.specs": "SpecSource",
    "interlock.services.client.transport": "Transport",
    "interlock.services.host.project": "Project",
}
# These classes also have members that only Interlock itself uses. Their fields are always described.
METHODS = {
    "Export": {"decode", "encode", "lines"},
    "IR": set(),
    "Project": {"folder", "load"},
    "Prompt": set(),
    "Settings": set(),
}


def facts(names=NAMES):
    described = {}
    for module_name, listed in names.items():
        for name in listed.split():
            try:
                value = getattr(import_module(module_name), name)
            except (ImportError, AttributeError):
                continue
            yield f"from {module_name} import {name}"
            if get_origin(value) is Literal:
                yield from (f"{name} may be {each!r}" for each in get_args(value))
            elif inspect.isclass(value) and not value.__module__.startswith("typing"):
                # Or `except` and `isinstance` would depend on where it was imported from.
                if described.setdefault(name, value) is value:
                    yield f"{name} from {module_name} is the only {name}"
                yield from of_class(name, value)


def of_class(name, kind):
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception))
    fields = getattr(kind, "__struct_fields__", None) or getattr(kind, "model_fields", ())
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
    yield from (f"{name}.{field}" for field in fields)
    own = {key: value for base in reversed(kind.__mro__) if _is_ours(base) for key, value in vars(base).items()}
    for key, member in own.items():
        public = not key.startswith("_") or key in ("__init__", "__call__", "__aenter__", "__aexit__")
        if not public or key not in METHODS.get(name, {key}):
            continue
        if isinstance(member, property):
            yield f"{name}.{key}"
        elif inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            yield from of_function(f"{name}.{key}", getattr(kind, key))


def _is_ours(kind):
    return kind.__module__.startswith(("interlock.", "tests."))


def of_function(name, function):
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'sync'}"
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind not in variadic
    ]
    yield needs(name, (each.name for each in parameters if each.default is each.empty))
    for position, each in enumerate(parameters):
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}="
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at {position}"
        if isinstance(each.default, str | int | float | tuple | None):
            yield f"{name} defaults {each.name} to {each.default!r}"
