"""Decides what a request asks of its provider: which schemas to enforce, and which settings to send."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from interlock.contracts import media
from interlock.contracts.model_settings import ModelSource
from interlock.contracts.prompts import OfferedTool, Prompt
from interlock.contracts.tools import ToolError
from interlock.services.adapters.models import clients, schema_rules


class _Enforcement(NamedTuple):
    """When one provider may be asked to enforce a schema."""

    rules: schema_rules.Rules
    beside_tools: bool
    """Whether an answer's schema may go with tools. A server that enforces it by a grammar could then call none."""
    strict_tools: bool = False
    takes_advisory: bool = False
    """Whether it takes an answer's schema that is outside its rules, without `strict`."""


def _enforcement(source: ModelSource, model: Model) -> _Enforcement:
    if clients.is_azure(source):
        # Azure does not support strict tools together with parallel calls.
        return _Enforcement(schema_rules.AZURE, beside_tools=True, takes_advisory=True)
    if model.system.startswith("google"):
        combines = bool(model.profile.get("google_supports_tool_combination"))
        return _Enforcement(schema_rules.GEMINI, beside_tools=combines, strict_tools=True)
    # Claude's limits are on all of a request's strict schemas together, so only the answer's is strict.
    if model.system in ("anthropic", "bedrock"):
        return _Enforcement(schema_rules.ANTHROPIC, beside_tools=True)
    if "claude" in source.model and model.system != "openai":
        return _Enforcement(schema_rules.ANTHROPIC, beside_tools=False)
    rules = schema_rules.OPENAI_FINE_TUNED if source.model.startswith("ft:") else schema_rules.OPENAI
    is_compatible = model.system in ("openai", "ollama", "vllm")
    return _Enforcement(rules, clients.is_openai(source), strict_tools=is_compatible, takes_advisory=is_compatible)


def require_readable(source: ModelSource, model: Model, prompt: Prompt) -> None:
    """Raises `ToolError` if pydantic-ai knows that the model cannot read one of the prompt's attachments."""
    profile: Mapping[str, Any] = model.profile
    for each in prompt.attachments:
        kind = "document" if each.media_type == media.PDF else "image"
        types = profile.get(f"supported_{kind}_media_types")
        if each.media_type and not (
            profile.get(f"supports_{kind}_input", True) and (types is None or each.media_type in types)
        ):
            is_azure_chat = kind == "document" and clients.is_azure(source)
            advice = (
                f"name it azure-responses:{source.model}" if is_azure_chat else "convert the file, or use another model"
            )
            raise ToolError(
                f"{source.name} cannot read the attachment {each.name}, which is {each.media_type}; {advice}"
            )


def parameters(source: ModelSource, model: Model, prompt: Prompt, enforce: bool) -> ModelRequestParameters:
    """Returns the request's tools and the schema of its answer, each enforced only where the provider can do so."""
    enforcement = _enforcement(source, model)
    tools = [_tool(each, enforcement.rules if enforce and enforcement.strict_tools else None) for each in prompt.tools]
    supported = model.profile.get("supports_json_schema_output", False) and (enforcement.beside_tools or not tools)
    if prompt.schema is None or not (enforce and supported):
        return ModelRequestParameters(function_tools=tools)
    strict = schema_rules.enforceable(prompt.schema, enforcement.rules)
    if strict is None and not enforcement.takes_advisory:
        return ModelRequestParameters(function_tools=tools)
    wanted = OutputObjectDefinition(strict or schema_rules.advisory(prompt.schema), name="answer", strict=bool(strict))
    return ModelRequestParameters(
        function_tools=tools, output_mode="native", output_object=wanted, prompted_output_template=False
    )


def _tool(tool: OfferedTool, rules: schema_rules.Rules | None) -> ToolDefinition:
    strict = schema_rules.enforceable(tool.schema, rules) if rules else None
    schema = strict or schema_rules.advisory(tool.schema)
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=schema, strict=bool(strict)
    )


def settings(source: ModelSource, model: Model, prompt: Prompt) -> tuple[ModelSettings, list[str]]:
    """Returns the request's settings, and a warning for each way in which the model will not run as it was set up."""
    chosen: dict[str, Any] = {"max_tokens": prompt.max_tokens, "max_retries": 0}
    warnings = []
    # Google's client passes its timeout on to the server as a deadline, so it keeps its default.
    if not model.system.startswith("google"):
        chosen["timeout"] = clients.NO_TIMEOUT_S
    if source.temperature is not None and _refuses_temperature(model):
        warnings.append(f"{source.name} takes no temperature, so none is sent; remove it from the settings")
    elif source.temperature is not None:
        chosen["temperature"] = source.temperature
    if _is_a(model, "OpenAIResponsesModel"):
        # The Responses API keeps a conversation unless it is told not to. The journal has all that it needs.
        chosen["openai_store"] = False
    elif prompt.tools and _is_a(model, "OpenAIChatModel") and _has_tools_or_reasoning(source, model):
        chosen["openai_reasoning_effort"] = "none"
        advice = f"to have both, name it {model.system}-responses:{source.model}"
        warnings.append(f"{source.name} takes tools on Chat Completions only with its reasoning off; {advice}")
    return cast(
        ModelSettings, {key: value for key, value in chosen.items() if key not in model.unsupported_settings}
    ), warnings


def _is_a(model: Model, class_name: str) -> bool:
    """Does what `isinstance` does, without importing a provider's package."""
    return any(each.__name__ == class_name for each in type(model).__mro__)


def _has_tools_or_reasoning(source: ModelSource, model: Model) -> bool:
    """Whether the model reasons by default, and Chat Completions refuses it tools unless that is turned off."""
    from pydantic_ai.providers.openai import OpenAIProvider

    profile = OpenAIProvider.model_profile(source.model) or {}
    needed = ("openai_chat_function_tools_require_reasoning_off", "thinking_enabled_by_default")
    can_stop = profile.get("openai_supports_reasoning_effort_none")
    return model.system in ("openai", "azure") and all(map(profile.get, needed)) and bool(can_stop)


def _refuses_temperature(model: Model) -> bool:
    profile = model.profile
    reasons = profile.get("thinking_enabled_by_default") or not profile.get("openai_supports_reasoning_effort_none")
    return bool(
        "temperature" in model.unsupported_settings
        or profile.get("anthropic_disallows_sampling_settings")
        or (profile.get("openai_supports_reasoning") and reasons)
    )
