"""`Client.effect`, and what the same call means after each way in which its run can end."""

import asyncio
import hashlib
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import SecretStr, ValidationError

from interlock.contracts import Context, NotApplied, Toolbox, effect_keys, verbs
from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from tests.support.engine import ALLOW_ALL, spec

APPROVE = {"name": "ask", "require_approval": ["bank.pay"], "approvers": ["finance"], "expires": "1h"}
ACME = {"payee": "acme", "amount": "9.50"}


class Bank(list):
    refusals = 0


@pytest.fixture
def bank(engine):
    paid = Bank()

    @engine.tools.effect("bank.pay")
    def pay(payee: str, amount: Decimal, ctx: Context, memo: str = "none", due: datetime | None = None) -> dict:
        if paid.refusals:
            paid.refusals -= 1
            raise NotApplied("the account is frozen")
        paid.append(ctx.idempotency_key)
        return {"number": len(paid), "payee": payee}

    return paid


async def approve(engine, run):
    [task] = run.tasks
    return await (await engine.client("boss")).approve(task.id, task.hash)


async def test_the_same_arguments_are_one_mutation_and_a_request_id_asks_for_another(engine, bank):
    client = await engine.client()
    first = await client.effect("bank.pay", {"payee": "acme", "amount": Decimal("9.50")})
    assert (first.status, first.output) == ("succeeded", {"number": 1, "payee": "acme"})
    assert (await client.effect("bank.pay", {"amount": "9.50", "payee": "acme"})).run == first.run
    for _ in range(2):
        assert (await client.effect("bank.pay", ACME, request_id="again")).output["number"] == 2
    assert (await client.effect("bank.pay", ACME | {"amount": "95"})).output["number"] == 3
    assert len(set(bank)) == len(bank) == 3
    assert (await client.audit(first.run)).ok


@pytest.mark.parametrize(
    "spelling",
    [{"amount": "9.5"}, {"amount": 9.5}, {"memo": "none"}, {"due": "2027-01-01T01:00:00+01:00"}],
    ids=str,
)
async def test_another_spelling_of_the_arguments_gets_the_earlier_receipt(engine, bank, spelling):
    client, args = await engine.client(), ACME | {"due": "2027-01-01T00:00:00Z"}
    first = await client.effect("bank.pay", args)
    again = await client.effect("bank.pay", args | spelling)
    assert (again.output, again.effects[0].state, len(bank)) == (first.output, "reused", 1)


def test_a_default_key_never_changes():
    tool = Capability(name="bank.pay", kind="effect", arguments={}, result={})
    hashed = b'["bank.pay",{"amount":"9.50","payee":"acme"},""]'
    assert effect_keys.from_arguments(tool, ACME, "") == "call:" + hashlib.sha256(hashed).hexdigest()[:32]
    assert effect_keys.from_arguments(tool, {"n": "10"}, "") != effect_keys.from_arguments(tool, {"n": "10.0"}, "")


async def test_a_given_key_is_shared_with_workflows_and_conflicts_with_other_arguments(engine, bank):
    client = await engine.client()
    await engine.run(f"- {{id: p, effect: bank.pay, with: {ACME}, key: 'i:7', rollback: none}}\n- end: done")
    assert (await client.effect("bank.pay", ACME, key="i:7")).effects[0].state == "reused"
    assert (await client.effect("bank.pay", ACME | {"amount": "1"}, key="i:7")).error.code == "effect_conflict"
    assert bank == ["i:7"]


async def test_a_key_template_decides_what_is_a_repeat_whatever_the_request_id(engine, bank):
    engine.settings["effect_keys"] = {"bank.pay": "${principal}:${args.payee}:${args.memo}"}
    client = await engine.client()
    await client.effect("bank.pay", ACME)
    assert (await client.effect("bank.pay", ACME, request_id="2")).effects[0].state == "reused"
    assert (await client.effect("bank.pay", ACME | {"amount": "1"})).error.code == "effect_conflict"
    for args in ({"amount": "1"}, ACME | {"payee": ""}):
        with pytest.raises(InterlockError, match=r"the key of bank\.pay cannot be made.*payee"):
            await client.effect("bank.pay", args)
    assert bank == ["bot:acme:none"]


async def test_a_key_template_may_read_the_request_id(engine, bank):
    engine.settings["effect_keys"] = {"bank.pay": "${args.payee}/${request_id}"}
    for request_id in (None, "2", "2"):
        await (await engine.client()).effect("bank.pay", ACME, request_id=request_id)
    assert bank == ["acme/", "acme/2"]


@pytest.mark.parametrize(
    ("template", "says"),
    [
        ("fixed", "same for every call"),
        ("${arg.x}", "did you mean 'args'"),
        ("${now()}", "cannot read"),
        ("${", "never"),
    ],
)
def test_a_bad_key_template_is_refused(template, says):
    with pytest.raises(ValidationError, match=says):
        Settings.model_validate({"effect_keys": {"bank.pay": template}})


async def test_calls_at_once_share_one_run_and_one_task(engine, bank):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    client = await engine.client()
    replies = await asyncio.gather(*(client._ask(verbs.CALL, verbs.Call("effect", "bank.pay", ACME)) for _ in range(5)))
    assert len({reply.run for reply in replies}) == 1
    assert sorted(reply.is_repeat for reply in replies) == [False, True, True, True, True]
    await approve(engine, await client.effect("bank.pay", ACME))
    assert (len(await client.runs()), len(bank)) == (1, 1)


async def test_two_principals_have_a_run_each_and_one_mutation(engine, bank):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    clients = [await engine.client(name) for name in ("bot", "deputy")]
    runs = await asyncio.gather(*(client.effect("bank.pay", ACME) for client in clients))
    done = await asyncio.gather(*(approve(engine, run) for run in runs))
    done = [
        await engine.reaches(runs[0].run, lambda run: run.status == "succeeded"),
        await clients[1].resume(done[1].run),
    ]
    assert sorted(run.effects[0].state for run in done) == ["applied", "reused"]
    assert len(bank) == 1


@pytest.mark.parametrize("verb", ["reject", "cancel"])
async def test_a_person_s_no_stands_until_a_new_request_id(engine, bank, verb):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    client = await engine.client()
    run = await client.effect("bank.pay", ACME)
    if verb == "reject":
        stopped = await (await engine.client("boss")).reject(run.tasks[0].id, "too much")
    else:
        stopped = await (await engine.client("admin")).cancel(run.run)
    again = await client.effect("bank.pay", ACME)
    assert (again.run, again.status, await client.tasks(), bank) == (run.run, stopped.status, [], [])
    assert (await approve(engine, await client.effect("bank.pay", ACME, request_id="2"))).status == "succeeded"


async def test_after_an_expiry_the_same_call_asks_again(engine, bank):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    client = await engine.client()
    first = await client.effect("bank.pay", ACME)
    engine.skip(3601)
    assert (await engine.ends(first.run)).error.reason == "expired"
    second = await client.effect("bank.pay", ACME)
    assert (second.run, second.status) == (f"{first.run}-2", "waiting")
    await approve(engine, second)
    # Even if someone revives the first run, it has the same key.
    assert (await client.resume(first.run)).effects[0].state == "reused"
    assert len(bank) == 1


async def test_after_failures_that_applied_nothing_the_same_call_tries_again(engine, bank):
    client, bank.refusals = await engine.client(), 6
    runs = [await client.effect("bank.pay", ACME) for _ in range(9)]
    assert [run.status for run in runs] == ["failed"] * 6 + ["succeeded"] * 3
    assert (len({run.run for run in runs}), len(bank)) == (7, 1)


async def test_an_unknown_outcome_is_not_tried_again(engine):
    sent = []

    @engine.tools.effect("mail.send")
    def send(to: str) -> str:
        sent.append(to)
        engine.skip(60)  # A person is asked only once the attempt's deadline has passed.
        raise ConnectionError

    client = await engine.client()
    runs = [await client.effect("mail.send", {"to": "x"}) for _ in range(2)]
    assert [(run.run, run.tasks[0].kind) for run in runs] == [(runs[0].run, "reconcile")] * 2
    assert sent == ["x"]


async def test_a_call_that_policy_denied_goes_through_once_policy_allows_it(engine, bank):
    assert (await (await engine.client("stranger")).effect("bank.pay", ACME)).error.code == "policy_denied"
    await engine.close()
    engine.settings["policy"] = [{"name": "all", "allow": ["*"]}]
    assert (await (await engine.client("stranger")).effect("bank.pay", ACME)).status == "succeeded"


async def test_a_changed_schema_or_key_template_repeats_nothing(engine, bank):
    first = await (await engine.client()).effect("bank.pay", ACME)
    await engine.close()
    engine.tools = Toolbox()

    @engine.tools.effect("bank.pay")
    def pay(payee: str, amount: Decimal, memo: str = "other", rush: bool = False) -> dict:
        bank.append("again")
        return {}

    assert (await (await engine.client("deputy")).effect("bank.pay", ACME)).effects[0].state == "reused"
    await engine.close()
    engine.settings["effect_keys"] = {"bank.pay": "${args.payee}"}
    assert (await (await engine.client()).effect("bank.pay", ACME)).run == first.run
    assert len(bank) == 1


async def test_an_erased_call_is_not_repeated(engine, bank):
    engine.settings["encrypt"] = "all"
    client = await engine.client()
    await (await engine.client("admin")).erase((await client.effect("bank.pay", ACME)).run)
    again = await client.effect("bank.pay", ACME)
    assert (again.status, again.erased, len(bank)) == ("succeeded", True, 1)


async def test_arguments_and_their_names_are_data(engine):
    @engine.tools.effect("echo")
    def echo(**given) -> dict:
        return given

    names = ["${x}", "key", "result", "argument_1", "args", "in", "", 'a"b', "a.b", "é", "__x"]
    args = {name: {"${1 + 1}": ["${run.principal}", "${", name]} for name in names} | {"none": None, "whole": 1.0}
    run = await (await engine.client()).effect("echo", args, key="${run.id}")
    assert (run.output, run.effects[0].key) == (args, "${run.id}")


@pytest.mark.parametrize("args", [{}, {"service": "db"}], ids=["no-arguments", "arguments"])
async def test_policy_sees_a_call_as_untrusted(engine, args):
    @engine.tools.effect("ops.restart")
    def restart(service: str = "all") -> str:
        return service

    engine.settings["policy"] = [ALLOW_ALL, APPROVE | {"require_approval": ["*"], "when": "untrusted"}]
    assert (await (await engine.client()).effect("ops.restart", args)).status == "waiting"
    own = await engine.run(f"- {{id: r, effect: ops.restart, with: {args}, key: k, rollback: none}}\n- end: done")
    assert own.status == "succeeded"


async def test_a_secret_argument_is_redacted(engine):
    @engine.tools.effect("vault.set")
    def put(name: str, password: SecretStr) -> str:
        return "stored"

    engine.settings |= {"policy": [ALLOW_ALL, APPROVE | {"require_approval": ["*"]}], "redact": "always"}
    run = await approve(
        engine, await (await engine.client()).effect("vault.set", {"name": "db", "password": "hunter22"})
    )
    details = await (await engine.client("deputy"))._ask(verbs.DETAILS, verbs.AboutRun(run.run))
    assert details.inputs["name"] == "db"
    assert "hunter22" not in repr(details)


@pytest.mark.parametrize(
    ("args", "code", "says"),
    [
        ({"payee": "acme"}, "invalid_input", "'amount' is missing"),
        (ACME | {"payee": 7}, "tool_error", "payee"),
        (ACME | {"meno": "x"}, "invalid_spec", "meno"),
    ],
)
async def test_bad_arguments_fail_before_anyone_is_asked(engine, bank, args, code, says):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    run = await (await engine.client()).effect("bank.pay", args)
    assert (run.status, run.error.code, bank) == ("failed", code, [])
    assert says in run.error.message


async def test_what_cannot_be_a_call_is_refused(engine, bank):
    engine.tools.read("bank.balance")(lambda: 1)
    client = await engine.client()
    for name, args, says in [
        ("bank.pey", ACME, "did you mean 'bank.pay'"),
        ("bank.balance", {}, "kind read"),
        ("bank.pay", {"amount": 2**60}, r"args\.amount"),
    ]:
        with pytest.raises(InterlockError, match=says):
            await client.effect(name, args)
    assert await client.runs() == []


async def test_nobody_can_take_the_id_of_a_call(engine, bank):
    run = await (await engine.client()).effect("bank.pay", ACME)
    with pytest.raises(InterlockError, match="kept for calls"):
        await (await engine.client("stranger")).run(spec("- end: done"), id=f"{run.run}-2")
