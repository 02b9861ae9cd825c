"""`@tools.lifespan`: when it is entered and left, and what a failure does to a step."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager

import pytest
import yaml

from interlock.contracts import Toolbox
from interlock.services.adapters.lifespans import Lifespans
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.reads import ReadFailed
from tests.support.bank import Bank
from tests.support.engine import spec
from tests.support.servers import wait_for

PAY = """
- {id: paid, effect: pay, with: {to: ann, amount: 5}, key: k, rollback: none, retry: {attempts: %d, backoff: 1ms}}
- end: ${paid}
"""


def worker(tools):
    return Lifespans({"get": PythonAdapter(tools.tools.get("get") or tools.read("get")(lambda: 1))})


async def test_each_kind_is_entered_once_before_the_first_call_and_left_in_reverse(engine):
    log = []

    @engine.tools.read("get")
    def get() -> int:
        log.append("call")
        return 1

    @engine.tools.lifespan
    def plain():
        # Only the thread that opened this connection may close it.
        with closing(sqlite3.connect(":memory:")):
            log.append("+plain")
            yield
        log.append("-plain")

    @engine.tools.lifespan
    async def scoped():
        async with asyncio.TaskGroup():
            log.append("+scoped")
            task = asyncio.current_task()
            yield
        log.append(f"-scoped {task is asyncio.current_task()}")

    @engine.tools.lifespan
    @contextmanager
    def wrapped():
        log.append("+wrapped")
        yield
        raise OSError("a cleanup that fails")

    @engine.tools.lifespan
    @asynccontextmanager
    async def last():
        yield log.append("+last")
        log.append("-last")

    assert (await engine.run("[{end: 1}]")).status == "succeeded" and log == []
    await asyncio.gather(*(engine.run("[{id: a, call: get}, {end: '${a}'}]") for _ in range(3)))
    assert log == ["+plain", "+scoped", "+wrapped", "+last", "call", "call", "call"]
    await engine.close()
    assert log[7:] == ["-last", "-scoped True", "-plain"]


@pytest.mark.parametrize("previews", [True, False])
async def test_a_failure_to_enter_sends_nothing_and_is_tried_again(engine, previews):
    bank, failures = Bank(engine.tools, reconcile=False), [OSError("no route")] * 3
    if not previews:
        engine.tools.tools["pay"].previewer = None

    @engine.tools.lifespan
    def connect():
        if failures:
            raise failures.pop()
        yield

    run = await engine.run(PAY % 2)
    assert (run.status, run.error.code, bank.calls) == ("failed", "transient_tool_error", 0)
    assert "the lifespan connect could not be entered: OSError: no route" in run.error.message
    assert [effect.state for effect in run.effects] == ["not_applied"]
    assert (await engine.run(PAY % 2)).status == "succeeded" and bank.moves == ["pay ann"]


async def test_a_slow_lifespan_fails_the_call_and_goes_on_entering():
    tools, ready, entries = Toolbox(), asyncio.Event(), []

    @tools.lifespan
    async def slow():
        entries.append(1)
        yield await ready.wait()

    lifespans = worker(tools)
    with pytest.raises(ReadFailed, match="the lifespan slow could not be entered: it was not ready within"):
        await lifespans.enter("get", 0.01)
    ready.set()
    await lifespans.enter("get", 30)
    await lifespans.leave()
    assert entries == [1]


async def test_workers_on_one_loop_share_an_entry_until_the_last_stops():
    tools, log = Toolbox(), []

    @tools.lifespan
    async def shared():
        yield log.append("in")
        log.append("out")

    first, second = worker(tools), worker(tools)
    await first.enter("get", 30)
    await second.enter("get", 30)
    await first.leave()
    assert log == ["in"]
    await asyncio.gather(second.leave(), first.enter("get", 30))
    await first.leave()
    assert log == ["in", "out", "in", "out"]


async def test_what_cannot_be_a_lifespan_is_refused():
    def needs(url):
        yield

    def never():
        yield from ()

    with pytest.raises(TypeError, match="must be a generator"):
        Toolbox().lifespan(lambda: None)
    with pytest.raises(TypeError, match="needs is called with no arguments"):
        Toolbox().lifespan(needs)
    (tools := Toolbox()).lifespan(never)
    with pytest.raises(ReadFailed, match="didn't yield"):
        await worker(tools).enter("get", 30)


TOOLS = """
from interlock.contracts import Toolbox

setup, tools, other = Toolbox(), Toolbox(), Toolbox()


def logged(name):
    def lifespan():
        with open("log", "a", buffering=1) as log:
            log.write(f"+{name} ")
            log.flush()
            yield
            log.write(f"-{name} ")

    return lifespan


for name in ("setup", "tools", "other"):
    globals()[name].lifespan(logged(name))
tools.read("get")(lambda: 1)
other.read("unused")(lambda: 1)
"""


def test_only_a_process_that_calls_a_tool_enters(shell):
    log, settings = shell.folder / "log", {"tools": [{"python": "t.py"}], "policy": [{"name": "all", "allow": "*"}]}
    (shell.folder / "t.py").write_text(TOOLS)
    (shell.folder / "interlock.yaml").write_text(yaml.safe_dump(settings))
    (shell.folder / "s.yaml").write_text(yaml.safe_dump(spec("[{id: a, call: get}, {end: '${a}'}]")))
    shell("check", "s.yaml")
    shell("test", "s.yaml", "--generate")
    assert not log.exists()
    shell("run", "s.yaml", "--detach")
    service = shell.start("serve", "all")
    wait_for(lambda: log.exists() and "+tools" in log.read_text(), "the call")
    service.terminate()
    assert (service.wait(), log.read_text()) == (0, "+setup +tools -tools -setup ")
