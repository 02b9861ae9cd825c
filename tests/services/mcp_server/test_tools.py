"""What an agent sees and gets, through the MCP SDK's client and the real stages in this process."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import jsonschema
import mcp
import pytest

from interlock.contracts import NotApplied
from interlock.contracts.views import Offer
from interlock.services.mcp_server import tools
from interlock.services.mcp_server.agent_client import AgentClient
from interlock.services.mcp_server.server import mcp_server
from tests.support.engine import ALLOW_ALL, spec

APPROVE = {"name": "ask", "require_approval": ["ops.restart"], "approvers": ["finance"]}
RESTART = """
- {id: restart, effect: ops.restart, with: {service: "${service}"}, key: "${run.id}", rollback: none%s}
- end: "${restart}"
"""
ACCEPTS_RISK = RESTART % ", allow_untrusted: [service]"
SERVICE = {"service": {"schema": {"type": "string"}}}
DB = {"service": "db"}


class Agent:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}

    async def __call__(self, tool, arguments=None):
        answer = await self.client.call_tool(tool, arguments)
        result = answer.structured_content
        assert json.loads(answer.content[0].text) == result
        assert {"run", "status"} <= result.keys() and len(result.keys() & {"output", "tasks", "error"}) == 1
        assert answer.is_error == ("error" in result)
        return result


@asynccontextmanager
async def agent_of(engine, principal="bot", wait_s=60):
    client = await engine.client()
    agent = AgentClient(client.project, principal, wait_s, client._opened[0])
    await agent.start()
    async with mcp.Client(mcp_server(agent), cache=None) as connected:
        yield Agent(connected)


@pytest.fixture
def restarts(engine):
    restarted = []

    @engine.tools.read("ops.count")
    def count() -> int:
        """Counts the restarts."""
        return len(restarted)

    @engine.tools.effect("ops.restart")
    def restart(service: str) -> str:
        if service == "frozen":
            raise NotApplied("it is frozen")
        restarted.append(service)
        return f"restarted {service}"

    return restarted


async def approve(engine, result):
    [task] = result["tasks"]
    await (await engine.client("boss")).approve(task["id"], task["hash"])


async def test_only_what_policy_could_allow_is_listed_or_can_be_called(engine, restarts, model):
    for name in ("denied", "small", "trusted", "payroll", "unnamed", "others"):
        engine.tools.effect(name)(lambda amount: amount)
    engine.tools.read("guarded")(lambda: 1)
    engine.settings["policy"] = [
        {"name": "a", "allow": ["ops.*", "denied", "guarded", "llm"]},
        {"name": "b", "deny": ["denied"]},
        {"name": "c", "allow": ["small"], "when": "args.amount < 10"},
        {"name": "d", "allow": ["trusted"], "when": "!untrusted"},
        {"name": "e", "allow": ["payroll"], "when": "workflow == 'payroll' && published"},
        {"name": "f", "allow": ["others"], "roles": ["finance"]},
        APPROVE | {"require_approval": ["ops.restart", "guarded"]},
    ]
    pay = "- {id: p, effect: %s, with: {amount: 1}, key: k, rollback: none}\n- end: done"
    engine.define("payroll", pay % "payroll", intent={"owner": "hr", "objective": "Pay the staff."})
    engine.define("forbidden", pay % "denied")
    await (await engine.client("boss")).publish(spec("- end: done", workflow="shared"))
    async with agent_of(engine) as agent:
        listed = await agent.tools()
        assert set(listed) == {"ops_count", "ops_restart", "small", "payroll", "shared", "interlock_status"}
        assert [listed[name].description for name in ("ops_count", "payroll")] == [
            "Counts the restarts.",
            "Pay the staff.",
        ]
        assert list(listed["ops_restart"].input_schema["properties"]) == ["service", "request_id"]
        assert listed["ops_count"].input_schema["properties"] == {}
        assert [name for name, tool in listed.items() if tool.annotations.read_only_hint] == [
            *("ops_count", "shared", "interlock_status")
        ]
        for name in ("denied", "approve", "interlock_approve", "forbidden"):
            assert (await agent(name, {"amount": 1}))["error"]["code"] == "not_found"
        assert (await agent("small", {"amount": 11}))["error"]["code"] == "policy_denied"
        assert (await agent("payroll"))["output"] == "done"


def test_names_that_clash_or_are_too_long_all_get_a_suffix():
    def named(*names):
        kinds = [("workflow", name[1:]) if name[0] == "@" else ("effect", name) for name in names]
        offers = [Offer(kind=kind, name=name, description="", arguments={}, only_reads=False) for kind, name in kinds]
        found = {offer: name for name, offer in ((k, (v.kind, v.name)) for k, v in tools.by_tool_name(offers).items())}
        return [found[each] for each in kinds]

    names = ["a.b", "a_b", "@a_b", "interlock.status", "x" * 100, "x" * 101, "c.d"]
    found = named(*names)
    assert len(set(found)) == len(names) and found[-1] == "c_d"
    assert all(re.fullmatch(r"\w{1,64}", name) for name in found)
    assert {"a_b", "interlock_status"}.isdisjoint(found)
    assert named(*reversed(names)) == found[::-1]
    *kept, impostor = named(*names, f"@{found[0]}")
    assert kept == found and impostor not in found


async def test_a_call_waits_for_a_person_and_is_picked_up_either_way(engine, restarts):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    async with agent_of(engine) as agent:
        waiting = await agent("ops_restart", DB)
        assert (waiting["status"], waiting["tasks"][0]["args"], restarts) == ("waiting", DB, [])
        assert "not done yet" in waiting["message"] and "interlock_status" in waiting["message"]
        assert await agent("ops_restart", DB) == await agent("interlock_status", {"run": waiting["run"]}) == waiting
        watching = asyncio.create_task(agent("interlock_status", {"run": waiting["run"], "wait": True}))
        assert await agent("ops_restart", DB | {"request_id": None}) == waiting
        await approve(engine, waiting)
        assert await watching == {
            "run": waiting["run"],
            "status": "succeeded",
            "output": "restarted db",
            "reused": False,
        }
        again = await agent("ops_restart", DB)
        assert (again["run"], again["output"], again["reused"]) == (waiting["run"], "restarted db", True)
        assert "earlier call" in again["message"]
        assert (await agent("ops_restart", DB | {"request_id": "2"}))["status"] == "waiting"
    async with agent_of(engine, "deputy") as other:
        assert (await other("ops_restart", DB))["reused"]
    assert restarts == ["db"]


async def test_the_agent_is_told_why_a_call_failed(engine, restarts):
    engine.settings["policy"] = [ALLOW_ALL, APPROVE]
    async with agent_of(engine) as agent:
        await (await engine.client("boss")).reject((await agent("ops_restart", DB))["tasks"][0]["id"], "not today")
        rejected = await agent("ops_restart", DB)
        assert (rejected["error"]["code"], rejected["error"]["reason"]) == ("approval_denied", "rejected")
        assert "not today" in rejected["error"]["message"] and "do not ask again" in rejected["message"]

        await (await engine.client("admin")).cancel((await agent("ops_restart", {"service": "web"}))["run"])
        cancelled = await agent("ops_restart", {"service": "web"})
        assert (cancelled["status"], cancelled["error"]["code"]) == ("cancelled", "cancelled")

        await approve(engine, await agent("ops_restart", {"service": "frozen"}))
        retried = await agent("ops_restart", {"service": "frozen"})
        assert retried["status"] == "waiting" and "it is frozen" in retried["message"]

        for tool, arguments in [("ops_restart", DB | {"request_id": []}), ("interlock_status", {"run": 1})]:
            assert (await agent(tool, arguments))["error"]["code"] == "invalid_input"
    assert restarts == []


async def test_reads_are_fresh_each_time(engine, restarts):
    engine.define("report", '- {id: n, call: ops.count}\n- end: {restarts: "${n}"}')
    async with agent_of(engine) as agent:
        for count, service in enumerate(("db", "web")):
            assert (
                (await agent("ops_count"))["output"]
                == (await agent("ops_count", {"request_id": "1"}))["output"]
                == count
            )
            assert (await agent("report"))["output"] == {"restarts": count}
            await agent("ops_restart", {"service": service})


async def test_policy_sees_a_read_with_no_arguments_as_untrusted(engine):
    @engine.tools.read("dump")
    def dump(table: str = "all") -> str:
        return table

    engine.settings["policy"] = [
        ALLOW_ALL,
        {"name": "no", "deny": ["dump"], "when": "untrusted && args.table == 'all'"},
    ]
    async with agent_of(engine) as agent:
        results = [await agent("dump", each) for each in ({}, {"table": "all"}, {"table": "one"})]
    assert [each.get("output") or each["error"]["code"] for each in results] == [
        "policy_denied",
        "policy_denied",
        "one",
    ]


async def test_a_tool_s_own_request_id_reaches_it(engine):
    @engine.tools.effect("close")
    def close(request_id: int) -> int:
        return request_id

    async with agent_of(engine) as agent:
        assert (await agent.tools())["close"].input_schema["properties"]["request_id"]["type"] == "integer"
        assert [(await agent("close", {"request_id": each}))["output"] for each in (1, 2)] == [1, 2]


async def test_a_slow_call_says_that_it_is_running(engine):
    release, calls = asyncio.Event(), []

    @engine.tools.effect("slow")
    async def slow() -> str:
        calls.append(await release.wait())
        return "done"

    async with agent_of(engine, wait_s=0.05) as agent:
        running = await agent("slow")
        assert (running["status"], running["tasks"]) == ("running", [])
        assert (await agent("slow"))["run"] == running["run"]
        release.set()
        await engine.ends(running["run"])
        assert ((await agent("slow"))["output"], len(calls)) == ("done", 1)


async def test_status_shows_only_the_agent_s_own_runs(engine):
    run = await engine.run("- end: secret")
    async with agent_of(engine, "admin") as agent:
        assert (await agent("interlock_status", {"run": run.run}))["error"]["code"] == "forbidden"
        assert (await agent("interlock_status", {"run": "r-0"}))["error"]["code"] == "not_found"


@pytest.mark.parametrize("where", ["folder", "published"])
async def test_a_workflow_keeps_its_name_and_standing_and_its_inputs_are_untrusted(engine, restarts, where):
    engine.settings["policy"] = [
        {"name": "only-this", "allow": ["ops.restart"], "when": "workflow == 'bounce' && published"},
        APPROVE | {"when": "untrusted"},
    ]
    if where == "folder":
        engine.define("bounce", ACCEPTS_RISK, inputs=SERVICE)
    else:
        await (await engine.client("boss")).publish(spec(ACCEPTS_RISK, workflow="bounce", inputs=SERVICE))
    async with agent_of(engine) as agent:
        waiting = await agent("bounce", {"service": "${run.id}"})
        assert (waiting["status"], restarts) == ("waiting", [])
        await approve(engine, waiting)
        assert (await agent("bounce", {"service": "${run.id}"}))["reused"]
    assert (await (await engine.client()).run(workflow="bounce", inputs=DB)).status == "succeeded"
    assert restarts == ["${run.id}", "db"]


async def test_a_workflow_that_trusts_its_inputs_is_not_offered_and_the_log_says_why(engine, restarts, caplog):
    engine.define("trusting", RESTART % "", inputs=SERVICE)
    engine.settings["effect_keys"] = {"ops.restrat": "${args.service}"}
    async with agent_of(engine) as agent:
        assert (await agent("trusting", DB))["error"]["code"] == "not_found"
        assert "trusting is not offered" in caplog.text and "sends untrusted data to ops.restart" in caplog.text
        assert "`effect_keys` names ops.restrat" in caplog.text
        engine.define("trusting", ACCEPTS_RISK, inputs=SERVICE)
        assert (await agent("trusting", DB))["status"] == "succeeded"


async def test_an_amended_workflow_is_still_the_same_call(engine, restarts):
    amendable = RESTART % ", allow_untrusted: [service], approval: {role: finance, amend: {service: self != ''}}"
    engine.define("bounce", amendable, inputs=SERVICE)
    async with agent_of(engine) as agent:
        waiting = await agent("bounce", DB)
        await (await engine.client("boss")).amend(waiting["tasks"][0]["id"], {"service": "replica"})
        amended = await agent("bounce", DB)
        assert (amended["run"], amended["tasks"][0]["args"]) == (waiting["run"], {"service": "replica"})
        await approve(engine, amended)
        assert (await agent("bounce", DB))["output"] == "restarted replica"
    assert restarts == ["replica"]


async def test_a_workflow_that_failed_after_an_effect_is_not_started_again(engine, restarts):
    steps = ACCEPTS_RISK.replace("- end", "- {if: service == 'db', then: [{fail: still down}]}\n- end")
    engine.define("bounce", steps, inputs=SERVICE)
    async with agent_of(engine) as agent:
        failed = await agent("bounce", DB)
        assert failed == await agent("bounce", DB)
        assert "applied ops.restart" in failed["message"]
    assert restarts == ["db"]


async def test_a_workflow_s_inputs_become_one_schema(engine):
    def listing(kind):
        return {"schema": {"type": "array", "items": {"$ref": "#/$defs/item"}, "$defs": {"item": {"type": kind}}}}

    tree = {"schema": {"type": "array", "items": {"$ref": "#"}, "default": []}}
    engine.define("lists", "- end: done", inputs={"a": listing("string"), "b": listing("integer"), "tree": tree})
    async with agent_of(engine) as agent:
        is_valid = jsonschema.Draft202012Validator((await agent.tools())["lists"].input_schema).is_valid
        good = {"a": ["x"], "b": [1]}
        for inputs in (good, good | {"tree": [[[]]]}, good | {"tree": [1]}, good | {"b": ["x"]}, {"a": []}):
            assert is_valid(inputs) == ((await agent("lists", inputs))["status"] == "succeeded"), inputs
        assert is_valid(good) and not is_valid(good | {"tree": [1]})
