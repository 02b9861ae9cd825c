"""Real workers whose tools kill them, or keep them waiting."""

import asyncio
import json
import re
import signal

import nats as nats_py
import pytest

from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.store import Journal
from interlock.services.client import Client
from interlock.services.host import relevance
from interlock.services.host.doctor.checks import examine
from interlock.services.host.observability.metrics import Metrics
from tests.support import forked
from tests.support.engine import spec, until

TOOLS = """
import asyncio, ctypes, os, resource, sys, time
from pathlib import Path
from interlock.contracts import Toolbox

HERE, tools = Path(__file__).parent, Toolbox()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def called(name):
    with (HERE / "calls").open("a") as calls:
        calls.write(name + "\\n")

@tools.read("deadly", authoritative=True)
async def deadly(how: str) -> int:
    async def leave():
        sys.exit(3)

    called("deadly")
    if not (HERE / "fixed").exists():
        await asyncio.sleep(0.1)
        how == "segfault" and ctypes.string_at(0)
        how == "_exit" and os._exit(3)
        await asyncio.gather(leave())
    return 1

@tools.read("blocking", authoritative=True)
async def blocking(seconds: float) -> int:
    called("blocking")
    time.sleep(seconds)
    return 1

@tools.read("slow", authoritative=True)
def slow(seconds: float) -> int:
    called("slow")
    time.sleep(seconds)
    return 1

@tools.read("threaded", authoritative=True)
async def threaded(seconds: float) -> int:
    called("threaded")
    await asyncio.gather(*(asyncio.to_thread(time.sleep, seconds) for _ in range(40)))
    return 1

@tools.effect("pay", settles_within="100ms")
def pay() -> int:
    called("pay")
    (HERE / "fixed").exists() or os._exit(3)
    return 1

@pay.reconcile
def find() -> int | None:
    called("find")
    (HERE / "fixed").exists() or os._exit(3)
    return 1 if "pay" in (HERE / "calls").read_text() else None
"""
PAYS = "- {id: paid, effect: pay, key: '${run.id}', rollback: none, timeout: 100s}\n- end: ${paid}"


def reads(tool, timeout="100s", **arguments):
    return spec(f"- {{id: got, call: {tool}, with: {json.dumps(arguments)}, timeout: {timeout}}}\n- end: ${{got}}")


class Workshop:
    """A project whose worker is started again whenever it dies."""

    def __init__(self, shell, url, fuse=True, throttle=()):
        self.shell, self.folder, self.url, self.worker, self.deaths = shell, shell.folder, url, None, 0
        settings = {"workers": {"lease": "400ms", "fuse": fuse}, "tools": [{"python": "tools.py"}]}
        settings |= {"policy": [{"name": "all", "allow": ["*"]}], "journal": url or "journal.db", "throttle": throttle}
        for name, text in {"tools.py": TOOLS, "interlock.yaml": json.dumps(settings), "calls": ""}.items():
            (self.folder / name).write_text(text)
        # A gateway of its own answers while the worker is dead.
        if url:
            shell.start("serve", "parse")
        self.client = Client(self.folder, host_detached=False)

    def calls(self, name):
        return (self.folder / "calls").read_text().split().count(name)

    def keep_worker(self):
        if self.worker is None or self.worker.poll() is not None:
            self.deaths += self.worker is not None
            stages = ["check", "plan", "execute", "verify", "commit"] if self.url else ["all"]
            self.worker = forked.start(["serve", *stages, "--json"], self.folder, self.shell._options(None)["env"])
            self.shell.started.append(self.worker)

    async def reaches(self, run, status):
        async def reached():
            self.keep_worker()
            assert self.deaths < 12
            await asyncio.sleep(0.05)
            view = await self.client.show(run)
            return view if view.status == status else None

        return await until(reached)

    async def set_aside_gauge(self, capability):
        storage = await (
            JetStreamStorage.open(self.url) if self.url else SqliteStorage.open(str(self.folder / "journal.db"))
        )
        metrics = Metrics()
        await metrics.survey_tasks(Journal(storage))
        await storage.close()
        return metrics.registry.get_sample_value("interlock_set_aside_commands", {"capability": capability})


@pytest.fixture
async def workshop(shell, request):
    made = []

    def make(backend="sqlite", **options):
        made.append(Workshop(shell, request.getfixturevalue("nats").url if backend == "jetstream" else None, **options))
        return made[-1]

    yield make
    await made[0].client.close()


@pytest.mark.parametrize(
    ("backend", "how", "fuse"), [("sqlite", "segfault", True), ("sqlite", "exit", False), ("jetstream", "_exit", False)]
)
async def test_a_read_that_kills_its_worker_is_set_aside_and_the_run_beside_it_is_not(workshop, backend, how, fuse):
    shop = workshop(backend, fuse=fuse)
    await shop.client.run(reads("slow", seconds=0.4), id="beside", detach=True)
    await shop.client.run(reads("deadly", how=how), id="deadly", detach=True)
    aside = await shop.reaches("deadly", "waiting")
    assert (aside.error.code, shop.calls("deadly")) == ("set_aside", 4 + fuse)
    assert "each worker that called deadly died" in aside.error.message
    assert [(step.id, step.status) for step in aside.steps] == [("got", "waiting")]
    await shop.reaches("beside", "succeeded")
    assert shop.calls("slow") > 1
    assert await until(lambda: shop.set_aside_gauge("deadly")) == 1
    warnings = [each.message async for each in examine(shop.folder / "interlock.yaml") if each.check == "runs"]
    assert warnings == ["a call of deadly is set aside, so these runs wait: deadly"]
    if fuse:
        assert (await shop.client.cancel("deadly", detach=True)).status != "waiting"
        assert (await shop.reaches("deadly", "cancelled")).waiting_for == ()
    else:
        (shop.folder / "fixed").touch()
        await shop.client.resume("deadly", detach=True)
        assert (await shop.reaches("deadly", "succeeded")).output == 1
    assert (shop.calls("deadly"), shop.deaths) == (5, 4 + fuse)


async def test_a_read_that_blocks_the_event_loop_is_set_aside_only_if_it_outlasts_its_timeout(workshop, capfd):
    shop = workshop(fuse=False)
    short_grace = "from interlock.services.adapters import watchdog\nwatchdog.GRACE_S = 0.3\n"
    (shop.folder / "tools.py").write_text(TOOLS + short_grace)
    await shop.client.run(reads("blocking", seconds=1), id="in-time", detach=True)
    await shop.reaches("in-time", "succeeded")
    assert shop.deaths == 0
    await shop.client.run(reads("blocking", "100ms", seconds=3600), id="stuck", detach=True)
    assert (await shop.reaches("stuck", "waiting")).error.code == "set_aside"
    await shop.client.run(reads("slow", seconds=0), id="next", detach=True)
    await shop.reaches("next", "succeeded")
    assert (shop.calls("blocking"), shop.deaths) == (1 + 4, 4)
    assert re.search(r'tools\.py", line \d+ in blocking', capfd.readouterr().err)


async def test_a_command_is_not_blamed_for_workers_that_die_while_it_waits_for_a_throttle(workshop):
    shop = workshop(throttle=[{"capability": "slow", "rate": "1/h"}])
    await shop.client.run(reads("slow", seconds=0), id="first", detach=True)
    await shop.reaches("first", "succeeded")
    await shop.client.run(reads("slow", seconds=0), id="patient", detach=True)
    for _ in range(6):
        shop.keep_worker()
        shop.worker.stdout.readline()
        await asyncio.sleep(0.8)  # The dead worker's lease runs out, and the command joins the line again.
        shop.worker.kill()
        shop.worker.wait()
    shown = await shop.client.show("patient")
    assert (shown.error, shown.waiting_for, shop.calls("slow")) == (None, ("the throttle slow 1/h (got)",), 1)


async def test_a_throttled_read_that_kills_its_worker_is_set_aside_too(workshop):
    shop = workshop(throttle=[{"capability": "deadly", "rate": "1/s"}])
    await shop.client.run(reads("deadly", how="_exit"), id="r", detach=True)

    async def error():
        shop.keep_worker()
        return (await shop.client.show("r")).error

    assert ((await until(error)).code, shop.calls("deadly")) == ("set_aside", 4)


async def test_a_command_that_a_tool_crashes_names_the_tool(workshop):
    shop = workshop()
    (shop.folder / "deadly.json").write_text(json.dumps(reads("deadly", how="segfault")))
    said = shop.shell("run", "deadly.json", status=-signal.SIGSEGV).err
    assert re.search(r'tools\.py", line \d+ in deadly', said)


async def test_an_effect_that_kills_its_worker_is_sent_once_and_holds_its_run_until_it_is_settled(workshop):
    shop = workshop(fuse=False)
    await shop.client.run(spec(PAYS), id="r", detach=True)
    assert (await shop.reaches("r", "waiting")).error.code == "set_aside"
    (shop.folder / "fixed").touch()
    await shop.client.cancel("r", detach=True)
    assert [effect.state for effect in (await shop.reaches("r", "cancelled")).effects] == ["applied"]
    assert (shop.calls("pay"), (await shop.client.audit("r")).problems) == (1, ())


@pytest.mark.parametrize("fuse", [True, False])
async def test_a_read_of_a_cancelled_run_kills_no_more_workers(workshop, fuse):
    shop = workshop(fuse=fuse)
    await shop.client.run(reads("deadly", how="_exit"), id="r", detach=True)
    shop.keep_worker()
    await until(lambda: shop.worker.poll() is not None)
    await shop.client.cancel("r", detach=True)
    await asyncio.sleep(0.4)  # The dead worker's lease runs out.
    await shop.reaches("r", "cancelled")
    await shop.client.run(reads("slow", seconds=0.2), id="next", detach=True)
    await shop.reaches("next", "succeeded")
    assert (shop.calls("deadly"), shop.deaths) == (1, 1)


@pytest.mark.parametrize("tool", ["slow", "threaded"])
async def test_ctrl_c_and_the_next_command_do_not_wait_for_a_slow_read(workshop, tool):
    shop = workshop()
    for name, document in {"slow.json": reads(tool, seconds=90), "quick.json": reads("slow", seconds=0.3)}.items():
        (shop.folder / name).write_text(json.dumps(document))

    def start(*arguments):
        shop.shell.started.append(forked.start(arguments, shop.folder, shop.shell._options(None)["env"]))
        return shop.shell.started[-1]

    command = start("run", "slow.json", "--id", "r")
    await until(lambda: shop.calls(tool))
    command.send_signal(signal.SIGINT)
    # The limits are far above what these take, and below the 45 seconds for which effects are waited.
    assert command.wait(30) == 130
    assert start("run", "quick.json").wait(30) == 0
    assert (shop.calls(tool), (await shop.client.show("r")).status) == (2 + (tool == "slow"), "running")
    assert start("cancel", "r").wait(30) == 0
    assert (await shop.client.show("r")).status == "cancelled"


async def test_nothing_is_repeated_when_the_consumers_are_deleted(workshop):
    shop = workshop("jetstream", fuse=False)
    (shop.folder / "fixed").touch()
    parks = "- {id: got, call: slow, with: {seconds: 0}}\n- {id: go, wait: {signal: go}, after: [got]}\n- end: 1"
    for run, document in {"read": reads("slow", seconds=0), "paid": spec(PAYS), "parked": spec(parks)}.items():
        await shop.client.run(document, id=run, detach=True)
        await shop.reaches(run, "waiting" if run == "parked" else "succeeded")
    before = [await shop.client.journal(run) for run in ("read", "paid", "parked")]
    shop.shell.close()
    connection = await nats_py.connect(shop.url)
    streams = connection.jetstream()
    for consumer in await streams.consumers_info("INTERLOCK_JOURNAL_0"):
        await streams.delete_consumer(consumer.stream_name, consumer.name)
    await asyncio.sleep(relevance.FRESH_S)
    shop.shell.start("serve", "all")

    async def is_drained():
        consumers = await streams.consumers_info("INTERLOCK_JOURNAL_0")
        return not any(each.num_pending + each.num_ack_pending for each in consumers)

    await until(is_drained)
    await connection.close()
    assert (shop.calls("slow"), shop.calls("pay"), shop.calls("find")) == (2, 1, 0)
    assert [await shop.client.journal(run) for run in ("read", "paid", "parked")] == before
