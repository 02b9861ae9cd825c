"""Agent steps over each provider's wire format."""

from email.utils import formatdate

import pytest

from tests.support.providers import Says

OBJECT = "schema: {type: object, required: [n], properties: {n: {type: integer}}}"


def asking(options=OBJECT, agent=""):
    return f'- {{id: said, agent: {{model: llm, prompt: Count, {agent}}}, {options}}}\n- end: "${{said}}"'


@pytest.fixture(params=["openai:gpt-4o", "anthropic:claude-sonnet-5-5"])
def provider(request, engine, model):
    engine.settings["models"]["llm"]["name"] = request.param
    return request.param.partition(":")[0]


async def test_the_schema_and_the_limit_go_to_the_provider_and_usage_comes_back(engine, model, provider):
    model.says({"n": 3})
    run = await engine.run(asking())
    assert (run.output, run.usage.tokens, run.usage.usd) == ({"n": 3}, 120, pytest.approx(0.12))
    [request] = model.requests
    enforced = request["response_format"]["json_schema"] if provider == "openai" else request["output_config"]["format"]
    assert (enforced["schema"]["required"], request["max_tokens"]) == (["n"], 100)


async def test_an_object_that_names_no_keys_is_not_forced_to_be_empty(engine, model, provider):
    model.says({"enum": {"any": 1}})
    run = await engine.run(asking("schema: {type: object, required: [enum], properties: {enum: {type: object}}}"))
    assert run.output == {"enum": {"any": 1}}
    [request] = model.requests
    if provider == "openai":
        enforced = request["response_format"]["json_schema"]
        assert enforced["schema"]["properties"]["enum"]["additionalProperties"] is True
        assert not enforced.get("strict")
    else:
        assert "format" not in request.get("output_config", {})


async def test_cut_off_output_is_refused_though_it_parses_and_is_counted(engine, model, provider):
    model.says(Says('{"n": 3}', truncated=True))
    run = await engine.run(asking(f"{OBJECT}, repairs: 0, on_error: {{verification_failed: stop}}"))
    assert ("truncated" in run.error.message, run.usage.tokens) == (True, 120)


async def test_a_tool_call_goes_round_and_its_result_is_shown(engine, model, provider):
    @engine.tools.read("stock.count")
    def count(item: str) -> int:
        """How many there are."""
        return len(item) * 1111

    model.says(Says(calls=[("stock_count", {"item": "nuts"}), ("stock_count", {"item": "bolts"})]), {"n": 9})
    run = await engine.run(asking(agent="tools: [stock.count]"))
    assert (run.output, run.steps[0].attempts, run.usage.tokens) == ({"n": 9}, 1, 240)
    assert "How many there are." in model.sent(0)
    assert model.sent(1).index("4444") < model.sent(1).index("5555")


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_rate_limit_is_waited_out_across_a_restart_and_spends_no_repair(engine, model, provider, as_date):
    pause = formatdate(engine.now() + 3600, usegmt=True) if as_date else "3600"
    model.says(Says(status=429, headers={"Retry-After": pause}), {"n": 1})
    await engine.run(asking(f"{OBJECT}, repairs: 0"), id="r", detach=True)
    await engine.reaches("r", lambda run: run.steps and run.steps[0].status == "retrying")
    await engine.close()
    engine.skip(3400)
    await (await engine.client()).resume("r", detach=True)
    await engine.run("- end: 1")
    assert len(model.requests) == 1
    engine.skip(201)
    run = await engine.ends("r")
    assert (run.output, len(model.requests), run.usage.tokens) == ({"n": 1}, 2, 120)


async def test_a_key_comes_from_the_environment_and_is_never_journaled(engine, model, provider, monkeypatch):
    engine.settings["models"]["llm"]["api_key_env"] = "TRIAL_KEY"
    assert "TRIAL_KEY" in (await engine.run(asking())).error.message
    monkeypatch.setenv("TRIAL_KEY", "sk-hunter2")
    model.says(Says("the key sk-hunter2 is wrong", status=401))
    run = await engine.run(asking())
    assert (run.error.code, len(model.requests), "sk-hunter2" in str(model.headers[0])) == ("tool_error", 1, True)
    assert b"hunter2" not in (await (await engine.client()).journal(run.run)).encode()


async def test_the_providers_own_key_does_not_go_to_another_server(engine, model, provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "sk-real")
    model.says({"n": 1})
    await engine.run(asking())
    assert "sk-real" not in str(model.headers[0])


async def test_a_known_model_is_priced_and_an_unknown_one_cannot_run_under_a_dollar_budget(engine, model):
    settings, budget = engine.settings["models"]["llm"], {"budget": {"usd": 1}}
    del settings["price"]
    model.says({"n": 1})
    error = (await engine.run(asking(), telemetry=budget)).error
    assert ("llm has no known price" in error.message, model.requests) == (True, [])
    await engine.close()
    settings["name"] = "openai:gpt-4o"
    assert (await engine.run(asking(), telemetry=budget)).usage.usd == pytest.approx((100 * 2.5 + 20 * 10) / 1e6)


async def test_an_unanswered_call_counts_as_all_that_it_reserved(engine, model):
    model.says(Says(hangs=True))
    run = await engine.run(asking("timeout: 1s, retry: {attempts: 1}"))
    [call] = await (await engine.client()).prompts(run.run)
    assert (run.error.code, run.usage.tokens) == ("transient_tool_error", call.prompt.estimated_tokens + 100)


async def test_a_server_that_is_down_is_transient_and_costs_nothing(engine, model):
    model.stop()
    run = await engine.run(asking("retry: {attempts: 2, backoff: 1ms}"))
    assert (run.error.code, run.steps[0].attempts, run.usage.tokens) == ("transient_tool_error", 2, 0)
