"""A model's reasoning is never its answer."""

import json

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.reasoning import without_reasoning
from interlock.services.verify.answers import answer_in, one_object
from tests.support import providers
from tests.support.providers import Says

OK = {"type": "object", "required": ["ok"]}
MARKS = [
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "Thought", "reasoning", "seed:think")),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
GUESS = 'First guess: {"ok": true}. But no.'


@pytest.mark.parametrize(("opening", "closing"), MARKS)
def test_reasoning_is_left_out_with_or_without_its_opening_tag(opening, closing):
    for reasoning in (opening + GUESS + closing, GUESS + closing):
        assert answer_in(reasoning + '{"ok": false}', OK, False) == ({"ok": False}, None)
        assert answer_in(reasoning + "\n```json\n3\n```", {"type": "integer"}, False) == (3, None)
        assert answer_in(reasoning + "\nNo.", None, False) == ("No.", None)
        with pytest.raises(InterlockError, match="holds none"):
            one_object(reasoning + "No.")
        with pytest.raises(InterlockError, match="empty"):
            answer_in(reasoning, None, False)
    for schema in (OK, None):
        with pytest.raises(InterlockError, match="never ends"):
            answer_in(opening + GUESS, schema, False)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a <think> b</think>c</think>d", "d"),
        ("<think>a<reflection>b</reflection>c", None),
        ("<think>a</think>b<think>c", None),
        ("yes <reasoning>because</reasoning>", "yes"),
        ('<think>{"a": "</think>"} so</think>b', "b"),
        ("```\nx\n```</think>```y```", "```y```"),
        ("use `x`</think>`y`", "`y`"),
        ('a</think>{"tag": "</think>"}', '{"tag": "</think>"}'),
    ],
)
def test_tags_that_nest_or_repeat(text, answer):
    assert without_reasoning(text) == answer


@pytest.mark.parametrize(
    "text",
    ['"</think>"', '["<think>"]', 'So: {"a": ["<think>"]}', "End with `</think>`.", "`<think>x</think>`", "<thinker>"],
)
def test_a_quoted_tag_is_kept(text):
    assert without_reasoning(text) == text


@pytest.fixture(params=["openai:local", "anthropic:claude-sonnet-5-5"])
def provider(request, engine, model):
    engine.settings["models"]["llm"]["name"] = request.param


def asking(options, agent=""):
    return f'- {{id: said, agent: {{model: llm, prompt: Say, {agent}}}, {options}}}\n- end: "${{said}}"'


async def test_a_guess_does_not_pass_the_gate_and_a_quoted_tag_does(engine, model, provider):
    answer = {"ok": False, "why": "it wrote <think>x</think>, then <think>"}
    model.says(GUESS + "</think>No.", "<think>" + GUESS, f"<think>{GUESS}</think>{json.dumps(answer)}")
    run = await engine.run(asking(f"schema: {json.dumps(OK)}"))
    assert (run.output, len(model.requests)) == (answer, 3)


async def test_a_judge_is_held_to_its_final_score(engine, model, provider):
    model.says("Hello", '{"score": 1}, or so.</think>It is poor.', '{"score": 1}</think>{"score": 0.1}')
    options = "checks: {good: {judge: Good, model: llm, min: 0.5}}, repairs: 0, retry: {backoff: 0s}"
    run = await engine.run(asking(options + ", on_error: {verification_failed: stop}"))
    assert (run.status, "scored 0.1" in run.error.message) == ("failed", True)


@pytest.mark.parametrize("arguments", [None, "null", " "])
async def test_a_tool_call_with_null_arguments_has_none(engine, model, monkeypatch, arguments):
    calls, usual = [], providers._openai

    def with_these_arguments(says, name):
        reply = usual(says, name)
        for call in reply["choices"][0]["message"].get("tool_calls", ()):
            call["function"]["arguments"] = arguments
        return reply

    monkeypatch.setattr(providers, "_openai", with_these_arguments)

    @engine.tools.read("clock.now")
    def now() -> str:
        calls.append(1)
        return "noon"

    model.says(Says(calls=[("clock_now", {})]), "It is noon.")
    run = await engine.run(asking("repairs: 0, retry: {attempts: 1}", "tools: [clock.now]"))
    assert (run.error, run.output, calls) == (None, "It is noon.", [1])


THOUGHT = 'Perhaps {"ok": true}.'


@pytest.fixture
def looking(engine):
    @engine.tools.read("stock.count")
    def count() -> int:
        return 7

    return asking(f"schema: {json.dumps(OK)}, repairs: 0, retry: {{backoff: 1h}}", "tools: [stock.count]")


async def stop_at_the_outage(engine, steps):
    await engine.run(steps, id="r", detach=True)
    await engine.reaches("r", lambda run: run.steps and run.steps[0].status == "retrying")
    await engine.close()
    engine.skip(7200)


@pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "gemini", "bedrock"])
async def test_signed_reasoning_goes_back_from_the_journal_and_is_not_the_answer(
    engine, model, looking, monkeypatch, form
):
    engine.settings["models"]["llm"] |= providers.hosted(form, model, monkeypatch)
    asks = Says(calls=[("stock_count", {})] * 17, thinks=THOUGHT)
    model.says(asks, Says(status=503), Says('{"ok": false}', thinks='Or {"ok": 1}.'))
    await stop_at_the_outage(engine, looking)
    assert (await (await engine.client()).resume("r")).output == {"ok": False}
    sent, proof = model.sent(2), "reasoning_content" if form == "chat" else providers.signature(THOUGHT)
    assert (model.requests[2], sent.count(proof), sent.count("Perhaps")) == (model.requests[1], 1, 1)
    # The turn's seventeenth call is dropped, and a provider refuses a call that has no result.
    assert sent.count("<data>") == 16 and '"c16"' not in sent and sent.count('functionCall"') in (0, 16)
    calls = await (await engine.client()).prompts("r")
    assert (calls[0].reply.reasoning.text, calls[0].reply.text) == (THOUGHT, "")


async def test_reasoning_is_not_sent_to_another_model(engine, model, looking):
    model.says(Says(calls=[("stock_count", {})], thinks=THOUGHT), Says(status=503), {"ok": False})
    await stop_at_the_outage(engine, looking)
    engine.settings["models"]["llm"]["name"] = "anthropic:claude-sonnet-5-5"
    assert (await (await engine.client()).resume("r")).output == {"ok": False}
    assert "Perhaps" in model.sent(1) and "tool_result" in model.sent(2) and "Perhaps" not in model.sent(2)


async def test_reasoning_is_redacted_with_its_conversation(engine, model, looking):
    engine.settings["redact"] = "always"
    model.says(Says(calls=[("stock_count", {})], thinks="The pin is 4921."), Says('{"ok": true}', thinks="So 4921."))
    run = await engine.run(
        looking.replace("schema:", 'with: {pin: "${pin}"}, schema:'),
        {"pin": "4921"},
        telemetry={"redact": ["pin"]},
        escalation={"role": "finance"},
    )
    assert "So 4921." in repr(await (await engine.client()).prompts(run.run))
    calls = await (await engine.client("boss")).prompts(run.run)
    assert len(calls) == 2 and "4921" not in repr(calls)
