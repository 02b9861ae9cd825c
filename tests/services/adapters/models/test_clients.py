"""Where each provider's requests go, what they cost, and how they fail."""

import sys

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.model_settings import ModelSource
from interlock.contracts.prompts import Message, OfferedTool, Prompt
from interlock.contracts.tools import ToolError, TransientError
from interlock.services.adapters.models.adapter import HostedModel, load_models
from tests.support.provider_rules import answer_format
from tests.support.providers import HOSTED, Says, hosted

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Model .* is deprecated")

OBJECT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
HELLO = Prompt("Answer.", (Message("user", "Hello"),), 100)
WITH_TOOLS = Prompt("Answer.", HELLO.messages, 100, None, (OfferedTool("look", "Looks.", OBJECT),))
VERSION = "?api-version=2025-04-01-preview"


@pytest.mark.parametrize(
    ("name", "suffix", "path", "limit"),
    [
        ("openai:local", "/v1", "/v1/chat/completions", "max_tokens"),
        ("openai:gpt-oss-20b", "/v1", "/v1/chat/completions", "max_tokens"),
        ("openai:gpt-5.6", "/v1", "/v1/chat/completions", "max_completion_tokens"),
        ("openai:openai/o3", "/v1", "/v1/chat/completions", "max_completion_tokens"),
        (
            "openai:gpt-5",
            f"/openai/deployments/d{VERSION}",
            f"/openai/deployments/d/chat/completions{VERSION}",
            "max_completion_tokens",
        ),
        ("openai-responses:gpt-5.6", "/v1", "/v1/responses", "max_output_tokens"),
        ("azure:gpt-5", "", "/openai/v1/chat/completions", "max_completion_tokens"),
        (
            "azure:gpt-5",
            f"/openai/deployments/d/chat/completions{VERSION}",
            f"/openai/deployments/d/chat/completions{VERSION}",
            "max_completion_tokens",
        ),
        ("azure-responses:gpt-5", f"/openai/responses{VERSION}", f"/openai/responses{VERSION}", "max_output_tokens"),
        ("anthropic:claude-sonnet-5-5", "/a?team=1", "/a/v1/messages?", "max_tokens"),
        ("ollama:qwen3:8b", "/v1", "/v1/chat/completions", "max_tokens"),
        ("deepseek:deepseek-chat", "/v1?team=1", "/v1/chat/completions?team=1", "max_tokens"),
        ("litellm:any", "/v1", "/v1/chat/completions", "max_completion_tokens"),
    ],
)
async def test_a_request_goes_to_its_path_with_the_limit_that_the_model_reads(
    name, suffix, path, limit, server, connect, monkeypatch
):
    hosted("azure", server, monkeypatch)
    consult = await connect(name=name, base_url=server.url + suffix)
    assert (await consult(WITH_TOOLS)).text == "ok"
    assert server.paths[0].startswith(path) and suffix.partition("?")[2] in server.paths[0].partition("?")[2]
    assert {key: value for key, value in server.requests[0].items() if key.startswith("max_")} == {limit: 100}


async def test_tools_on_a_reasoning_model_use_the_responses_api_or_else_turn_reasoning_off(
    server, connect, monkeypatch, caplog
):
    await (await connect(**hosted("responses", server, monkeypatch)))(WITH_TOOLS)
    assert (server.paths, server.requests[0]["store"], caplog.text) == (["/responses"], False, "")
    through_gateway = await connect(name="openai:gpt-5.6", base_url=server.url)
    await through_gateway(WITH_TOOLS)
    await through_gateway(HELLO)
    assert [request.get("reasoning_effort") for request in server.requests[1:]] == ["none", None]
    assert "openai-responses:gpt-5.6" in caplog.text


async def test_a_deployment_that_refuses_max_tokens_is_not_sent_it_again(server, connect):
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    server.respond = lambda request: Says(refusal, status=400) if "max_tokens" in request else Says("ok")
    consult = await connect(name="openai:production", base_url=server.url)
    assert [(await consult(HELLO)).text for _ in range(2)] == ["ok", "ok"]
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 100, 100]


async def test_a_schema_that_anthropic_finds_too_complex_goes_unenforced(server, connect, monkeypatch):
    server.says(
        Says("Schema is too complex for compilation.", status=400, error={"type": "invalid_request_error"}), "ok"
    )
    consult = await connect(**hosted("anthropic", server, monkeypatch))
    assert (await consult(Prompt("Answer.", HELLO.messages, 100, OBJECT))).text == "ok"
    assert [answer_format(request) is not None for request in server.requests] == [True, False]


@pytest.mark.parametrize("form", HOSTED)
async def test_no_client_retries_by_itself(form, server, connect, monkeypatch):
    consult = await connect(**hosted(form, server, monkeypatch))
    for status in (429, 503):
        server.says(Says(status=status))
        with pytest.raises(TransientError):
            await consult(HELLO)
    assert len(server.requests) == 2


async def test_googles_interactions_client_does_not_retry_either(server, connect):
    server.says(Says(status=503))
    with pytest.raises(TransientError):
        await (await connect(name="google-interactions:gemini-3-flash-preview", base_url=server.url))(HELLO)
    assert len(server.requests) == 1


async def test_an_exhausted_quota_is_not_retried_and_a_wait_in_milliseconds_is_kept(server, connect):
    consult = await connect(name="openai:local", base_url=server.url)
    server.says(Says(status=429, error={"type": "insufficient_quota", "code": "insufficient_quota"}))
    with pytest.raises(ToolError, match="quota or credit is used up") as refused:
        await consult(HELLO)
    assert not isinstance(refused.value, TransientError)
    server.says(Says(status=429, headers={"retry-after-ms": "1500", "retry-after": "2"}))
    with pytest.raises(TransientError) as limited:
        await consult(HELLO)
    assert limited.value.retry_after_s == 1.5


@pytest.mark.parametrize(
    ("form", "is_sent"), [("chat", True), ("gemini", True), ("responses", False), ("anthropic", False)]
)
async def test_a_temperature_that_the_model_refuses_is_left_out_and_logged_once(
    form, is_sent, server, connect, monkeypatch, caplog
):
    consult = await connect(**hosted(form, server, monkeypatch), temperature=0.5)
    await consult(HELLO)
    await consult(HELLO)
    assert ('"temperature": 0.5' in server.sent(1), caplog.text.count("takes no temperature")) == (is_sent, not is_sent)


@pytest.mark.parametrize(
    ("form", "cached", "usd"),
    [
        ("responses", (90_000, 0), 0.098),
        ("responses", (0, 100_000), 0.628),
        ("chat", (90_000, 0), 0.1385),
        ("anthropic", (50_000, 40_000), 0.126),
        ("gemini", (90_000, 0), 0.0098),
        ("bedrock", (90_000, 0), 0.06435),
    ],
)
async def test_cached_tokens_have_their_listed_prices(form, cached, usd, server, connect, monkeypatch):
    server.says(Says("ok", tokens=(100_000, 100), cached=cached))
    reply = await (await connect(**hosted(form, server, monkeypatch)))(HELLO)
    assert (reply.input_tokens, reply.usd) == (100_000, pytest.approx(usd))


@pytest.mark.parametrize(("cache", "usd", "highest"), [({}, 10, 10), ({"cache_read": 0, "cache_write": 20}, 7, 20)])
async def test_the_settings_can_price_the_cache_and_a_budget_reserves_for_a_write(cache, usd, highest, server, connect):
    server.says(Says("ok", tokens=(1_000_000, 1), cached=(500_000, 200_000)))
    settings = {"name": "anthropic:any", "base_url": server.url, "price": {"input": 10, "output": 0, **cache}}
    assert (await (await connect(**settings))(HELLO)).usd == pytest.approx(usd)
    assert HostedModel("llm", ModelSource(**settings)).capability.usd_per_token == (pytest.approx(highest / 1e6), 0)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("google:gemini-3-flash-preview", "its key in the environment variable GOOGLE_API_KEY"),
        ("azure:gpt-5", "its key in the environment variable AZURE_OPENAI_API_KEY"),
        ("deepseek:deepseek-chat", "its key in the environment variable DEEPSEEK_API_KEY"),
        ("ollama:qwen3", "give it a base_url, or set the environment variable OLLAMA_BASE_URL"),
        ("groq:any", r"not installed: pip install 'pydantic-ai-slim\[groq\]'"),
    ],
)
async def test_a_missing_key_address_or_package_is_named(name, advice, connect, monkeypatch):
    for variable in ("GOOGLE_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY", "DEEPSEEK_API_KEY", "OLLAMA_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setitem(sys.modules, "groq", None)
    with pytest.raises(InterlockError, match=advice):
        await connect(name=name)


@pytest.mark.parametrize(("name", "hint"), [("antropic:claude", "anthropic"), ("qwen3:8b", "write openai:qwen3:8b")])
def test_an_unknown_provider_is_refused_when_the_settings_load(name, hint):
    with pytest.raises(InterlockError, match=f"there is no model provider .*{hint}"):
        load_models({"llm": ModelSource(name=name)})


@pytest.mark.parametrize("provider", ["google", "deepseek", "openai-responses", "anthropic"])
async def test_a_providers_own_key_does_not_go_to_a_base_url(provider, server, connect, monkeypatch):
    for variable in ("GOOGLE_API_KEY", "DEEPSEEK_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, "sk-real")
    await (await connect(name=f"{provider}:any", base_url=server.url))(HELLO)
    assert "sk-real" not in f"{server.headers[0]} {server.paths[0]}"
