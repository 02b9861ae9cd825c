"""Tests which callables can be tools, and how their files are loaded."""

import asyncio
import functools
import importlib
import sys
import textwrap
import threading
import time
from decimal import Decimal

import pytest

from interlock.contracts import Context, Toolbox
from interlock.contracts.errors import InterlockError
from interlock.contracts.tool_settings import ToolSource
from interlock.services.adapters.loading import load_tools
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.reads import ReadFailed, read

CONTEXT = Context(run="r", step="s", principal="p", attempt=1, deadline=0)
HEADER = "from interlock.contracts import Toolbox\ntools = Toolbox()\n"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def double(amount: Decimal, /) -> Decimal:
    return amount * 2


def scale(lock: threading.Thread, amount: "Decimal", by: "NotImported") -> Decimal:  # noqa: F821
    return amount * by


class Doubler:
    async def __call__(self, amount: Decimal) -> Decimal:
        return amount * 2

    @logged
    def method(self, amount: Decimal, context: Context) -> Decimal:
        return amount * 2 * context.attempt


@pytest.mark.parametrize(
    "function",
    [
        double,
        logged(double),
        functools.cache(double),
        functools.partial(scale, None, by=2),
        logged(functools.partial(logged(scale), None, by=2)),
        Doubler(),
        Doubler().method,
        Toolbox().read("a.other")(double),
    ],
)
async def test_any_callable_is_a_tool(function):
    tool = PythonAdapter(Toolbox().read("a.b")(function))
    assert list(tool.capability.arguments["properties"]) == ["amount"]
    assert await tool.call({"amount": "1.5"}, CONTEXT) == "3.0"


def steps():
    yield


async def async_steps():
    yield


class Steps:
    def __call__(self):
        yield


@pytest.mark.parametrize("generator", [steps, async_steps, logged(steps), functools.partial(async_steps), Steps()])
@pytest.mark.parametrize("role", ["effect", "reconcile", "rollback"])
def test_a_generator_function_is_refused(generator, role):
    effect = Toolbox().effect("a.b")(generator if role == "effect" else lambda: 1)
    if role != "effect":
        getattr(effect, role)(generator)
    with pytest.raises(TypeError, match="is a generator"):
        PythonAdapter(effect)


@pytest.mark.parametrize("generator", [steps, async_steps, logged(steps)])
async def test_a_read_or_a_preview_may_yield_its_items(generator):
    assert await PythonAdapter(Toolbox().read("a.b")(generator)).call({}, CONTEXT) == [None]
    effect = Toolbox().effect("a.b")(lambda: 1)
    effect.preview(generator)
    assert await PythonAdapter(effect).preview({}, CONTEXT) == [None]


@pytest.mark.parametrize("generator", [steps, async_steps])
async def test_an_effect_that_returns_a_generator_is_not_applied(generator):
    with pytest.raises(TypeError, match="returned a generator"):
        await PythonAdapter(Toolbox().effect("a.b")(lambda: generator())).call({}, CONTEXT)


async def test_a_read_that_blocks_the_loop_is_named_and_its_neighbour_is_not(caplog):
    async def block():
        await asyncio.sleep(0)
        time.sleep(0.2)  # noqa: ASYNC251

    await asyncio.gather(
        read("a.innocent", asyncio.sleep(0.01), 0.1), read("a.slow", block(), 0.1), return_exceptions=True
    )
    assert "a.slow blocked the event loop" in caplog.text
    assert "a.innocent" not in caplog.text


async def test_a_read_that_raises_cancelled_error_has_failed():
    async def cancelled():
        raise asyncio.CancelledError

    with pytest.raises(ReadFailed) as failed:
        await read("a.b", cancelled(), 5)
    assert (failed.value.code, failed.value.unanswered) == ("tool_error", False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files and loads one of them. The modules and search paths that this adds end with the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)

    def load(source, files=None, name="one"):
        for path, text in (files or {}).items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(textwrap.dedent(text))
        return load_tools([ToolSource(python=source)], tmp_path / name)

    yield load
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("shop", "tools", "db"):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("class Shop:\n  @tools.read('a.b')\n  def get(self, n: int): ...", "get is a method, declared in its class"),
        ("class Shop:\n  @tools.read('a.b')\n  @classmethod\n  def get(cls): ...", "get is a method"),
        ("@tools.read('a.b')\ndef get(n: 'Order'): ...", "needs Order when the tool is loaded"),
        ("import typing\n@tools.read('a.b')\ndef get() -> typing.Callable[[], int]: ...", "has no JSON form"),
        ("import socket\n@tools.read('a.b')\ndef get(n: socket.socket): ...", "socket.socket"),
    ],
)
def test_a_tool_that_cannot_be_used_is_refused_with_the_cause(project, body, reason):
    with pytest.raises(InterlockError, match=reason):
        project("tools.py", {"tools.py": HEADER + body})


async def test_context_may_be_imported_only_for_type_checking(project):
    text = """
        from __future__ import annotations
        from typing import TYPE_CHECKING
        from pydantic import BaseModel
        from interlock.contracts import Toolbox
        if TYPE_CHECKING:
            from interlock.contracts import Context
        tools = Toolbox()
        class Outer(BaseModel):
            inner: Inner
        class Inner(BaseModel):
            n: int
        @tools.read("a.b")
        def get(outer: Outer, context: Context) -> Outer:
            return Outer(inner=Inner(n=outer.inner.n + context.attempt))
    """
    tool = project("tools.py", {"tools.py": text})["a.b"]
    assert await tool.call({"outer": {"inner": {"n": 1}}}, CONTEXT) == {"inner": {"n": 2}}


def shop_files(number, initializer):
    body = "from .db import N\n@tools.read('a.b')\ndef get():\n  from .db import N as late\n  return [N, late]"
    files = {"shop/tools.py": HEADER + body, "shop/db.py": f"N = {number}"}
    return files | ({"shop/__init__.py": ""} if initializer else {})


@pytest.mark.parametrize("initializer", [True, False])
async def test_a_file_in_a_package_is_loaded_once_and_apart_from_another_project(project, initializer):
    first = project("shop/tools.py", shop_files(1, initializer))["a.b"]
    second = project("shop/tools.py", shop_files(2, initializer), "two")["a.b"]
    importlib.import_module("shop.tools").N = 5
    assert await first.call({}, CONTEXT) == await project("shop/tools.py")["a.b"].call({}, CONTEXT) == [5, 1]
    assert await second.call({}, CONTEXT) == [2, 2]


async def test_a_module_that_was_imported_first_is_the_one_that_is_used(project, tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "one/tools.py").write_text(HEADER + "N = 1\ntools.read('a.b')(lambda: N)")
    sys.path.insert(0, str(tmp_path / "one"))
    sys.modules.pop("tools", None)
    importlib.import_module("tools").N = 5
    assert await project("tools.py")["a.b"].call({}, CONTEXT) == 5


@pytest.mark.parametrize("source", ["tools.py", "tools"])
async def test_projects_with_the_same_file_names_are_not_confused(project, source):
    text = HEADER + "from db import N\ntools.read('a.b')(lambda: N)"
    tools = [project(source, {"tools.py": text, "db.py": f"N = {n}"}, f"p{n}")["a.b"] for n in (1, 2)]
    importlib.import_module("tools").N = 5
    tools.append(project(source, name="p1")["a.b"])
    assert [await tool.call({}, CONTEXT) for tool in tools] == [1, 5, 1]


async def test_an_edited_file_is_loaded_again_and_a_library_keeps_its_name(project):
    for number in (1, 2):
        tool = project("json.py", {"json.py": HEADER + f"tools.read('a.b')(lambda: {number})"})["a.b"]
        assert await tool.call({}, CONTEXT) == number
    assert hasattr(sys.modules["json"], "dumps")
