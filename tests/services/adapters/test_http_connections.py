"""Pooled connections and proxies, against servers that close at awkward moments. Requests are counted at the server."""

import asyncio
import threading
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
import uvloop

from interlock.contracts import NotApplied, TransientError
from interlock.services.adapters.http.connections import tls_context
from interlock.services.adapters.lifespans import Lifespans
from interlock.services.adapters.remote.adapter import OutcomeUnknown
from tests.services.adapters.http_provider import context, load, refusing_url
from tests.services.adapters.socket_servers import answering, relaying_to, reply, serving_sockets, write_certificate

OK = answering(reply())


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    write_certificate(file := tmp_path_factory.mktemp("tls") / "loopback.pem")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(file))
        tls_context.cache_clear()
        yield file
    tls_context.cache_clear()


@pytest.fixture(params=["http", "https"])
def server(request, certificate):
    with serving_sockets(OK, certificate if request.param == "https" else None) as started:
        yield started


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    """Commands run on uvloop, and a program that embeds Interlock may not. Each has its own sockets."""
    return request.param


def source(url, **options):
    return {"http": {"name": "t", "kind": "effect", "url": f"{url}/notes", "keep_alive": "1h"} | options}


@asynccontextmanager
async def worker(url, **options):
    """Yields a function that calls a tool under a key, with the tool's lifespans entered as a worker enters them."""
    tools = load(None, source(url, **options))
    lifespans = Lifespans(tools)
    await lifespans.enter("t", 30)
    try:
        yield lambda key, **args: tools["t"].call(args, context(key))
    finally:
        await lifespans.leave()


def seen(server):
    """Each request's key, with the number of the connection that it came on."""
    ports = [peer.port for peer in server.peers]
    return [(request.headers["Idempotency-Key"], ports.index(request.port)) for request in server.requests]


async def is_closed(peer):
    return await asyncio.to_thread(peer.closed.wait, 30)


async def test_a_workers_tools_share_a_connection_and_nothing_else_until_it_stops(engine, server, monkeypatch):
    monkeypatch.setenv("ONE_TOKEN", "only-for-the-read")
    server.script = [answering(reply(headers="Set-Cookie: session=1; Path=/\r\n"))]
    engine.settings["tools"] = [source(server.url), source(server.url, name="r", kind="read", bearer_env="ONE_TOKEN")]
    steps = """
    - {id: one, call: r}
    - {id: two, call: r, with: {after: "${one}"}}
    - {id: three, effect: t, key: k, rollback: none}
    - end: "${three}"
    """
    assert (await engine.run(steps)).output == "done"
    assert seen(server) == [(None, 0), (None, 0), ("k", 0)]
    assert [request.headers["Cookie"] for request in server.requests] == [None] * 3
    assert [bool(request.headers["Authorization"]) for request in server.requests] == [True, True, False]
    assert not server.peers[0].closed.is_set()
    await engine.close()
    assert await is_closed(server.peers[0])


@pytest.mark.parametrize("keep_alive", ["0s", "1ms"])
async def test_a_connection_is_not_reused_after_keep_alive(server, keep_alive):
    async with worker(server.url, keep_alive=keep_alive) as call:
        await call("a")
        await asyncio.sleep(0.01)
        await call("b")
        assert await is_closed(server.peers[0])
    assert seen(server) == [("a", 0), ("b", 1)]


async def test_no_call_waits_for_another_calls_connection(server):
    everyone = threading.Barrier(12, timeout=30)

    def echo_once_all_have_come(peer, request):
        everyone.wait()
        answering(reply(body=request.headers["Idempotency-Key"]))(peer, request)

    server.default, server.request_queue_size, keys = echo_once_all_have_come, 12, [f"k{n}" for n in range(24)]
    server.server_activate()
    async with worker(server.url) as call:
        for some in (keys[:12], keys[12:]):
            assert await asyncio.gather(*map(call, some)) == some
    assert (len(server.requests), len(server.peers)) == (24, 12)


BREAKS = {
    "closed before the body is read": lambda peer, request: peer.close(),
    "reset before the body is read": lambda peer, request: peer.close(reset=True),
    "closed with no reply": answering(then="close"),
    "reset with no reply": answering(then="reset"),
    "closed in the status line": answering(b"HTTP/1.1 400 Bad", then="close"),
    "closed after 100 Continue": answering(b"HTTP/1.1 100 Continue\r\n\r\n", then="close"),
    "closed in the body": answering(reply()[:-1], then="close"),
    "timed out as the request came": answering(reply(408, headers="Connection: close\r\n"), then="close"),
}


@pytest.mark.parametrize("moment", BREAKS)
def test_a_reused_connection_that_breaks_is_unknown_and_nothing_is_sent_again(server, run, moment):
    server.script = [OK, BREAKS[moment]]

    async def calls():
        async with worker(server.url) as call:
            await call("before")
            with pytest.raises(OutcomeUnknown):
                # The larger body is still being written when the connection breaks.
                await call("broken", text="x" * (8_000_000 if "before the body" in moment else 1))
            assert await call("after") == "done"

    run(calls())
    assert seen(server) == [("before", 0), ("broken", 0), ("after", 1)]


async def test_a_reused_connection_that_breaks_as_the_server_goes_away_is_still_unknown(server):
    def stop_listening_and_close(peer, request):
        server.shutdown()
        server.socket.close()
        peer.close()

    server.script = [OK, stop_listening_and_close]
    async with worker(server.url) as call:
        await call("before")
        with pytest.raises(OutcomeUnknown):
            await call("broken")


async def test_a_read_on_a_connection_that_breaks_is_transient(server):
    server.script = [OK, answering(then="close")]
    async with worker(server.url, kind="read") as call:
        await call("")
        with pytest.raises(TransientError, match="no answer came"):
            await call("")
    assert len(server.requests) == 2


@pytest.mark.parametrize(("goodbye", "reset"), [(b"", False), (b"", True), (reply(400), False)])
def test_a_connection_that_was_closed_while_idle_costs_no_effect(server, run, goodbye, reset):
    idle = threading.Event()

    def close_once_idle(peer, request):
        OK(peer, request)
        idle.wait(30)
        peer.send(goodbye)
        peer.close(reset)

    async def calls():
        async with worker(server.url) as call:
            await call("before")
            idle.set()
            assert await is_closed(server.peers[0])
            assert await call("after") == "done"

    server.script = [close_once_idle]
    run(calls())
    assert seen(server) == [("before", 0), ("after", 1)]


SURPLUS = {
    "a second reply": [reply() + reply(400)],
    "a second reply in its own write": [reply(), reply(429)],
    "a body after a 204": [reply(204)],
    "one byte": [reply() + b"\n"],
}


@pytest.mark.parametrize("surplus", SURPLUS)
async def test_what_follows_a_reply_is_never_taken_for_the_next_calls_answer(server, surplus):
    server.script = [answering(*SURPLUS[surplus])]
    async with worker(server.url) as call:
        await call("before")
        assert await call("after") == "done"
    assert seen(server) == [("before", 0), ("after", 1)]


async def test_the_late_reply_to_a_cancelled_call_is_never_taken_for_the_next_calls_answer(server):
    arrived = threading.Event()

    def answer_too_late(peer, request):
        peer.read_body(request)
        arrived.set()
        peer.socket.recv(1)
        peer.send(reply(400))

    server.script = [OK, answer_too_late]
    async with worker(server.url) as call:
        await call("before")
        late = asyncio.create_task(call("late"))
        await asyncio.to_thread(arrived.wait, 30)
        late.cancel()
        await asyncio.wait([late])
        assert await call("after") == "done"
    assert seen(server) == [("before", 0), ("late", 0), ("after", 1)]


async def test_a_run_asks_a_person_about_an_effect_on_a_connection_that_broke(engine):
    with serving_sockets(OK) as server:
        server.script, engine.settings["tools"] = [OK, answering(then="close")], [source(server.url)]
        steps = """
        - {id: one, effect: t, key: a, rollback: none}
        - {id: two, effect: t, key: b, rollback: none, timeout: 1s}
        - end: done
        """
        await engine.run(steps, id="r", detach=True)
        run = await engine.reaches("r", lambda run: run.tasks)
    assert ([effect.state for effect in run.effects], seen(server)) == (["applied", "unknown"], [("a", 0), ("b", 0)])


@pytest.mark.parametrize("proxy_has_tls", [False, True])
async def test_a_call_goes_through_the_named_proxy_which_alone_sees_its_login(
    server, certificate, monkeypatch, proxy_has_tls
):
    with serving_sockets(relaying_to(server.url), certificate if proxy_has_tls else None) as proxy:
        monkeypatch.setenv("EGRESS", proxy.url.replace("//", "//me:p%40ss@"))
        async with worker(server.url, proxy_env="EGRESS") as call:
            assert await call("k") == "done"
    [asked], [arrived] = proxy.requests, server.requests
    tunnel = ("CONNECT", server.url.removeprefix("https://"))
    assert (asked.method, asked.target) == (tunnel if server.tls else ("POST", f"{server.url}/notes"))
    assert asked.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"
    assert (arrived.headers["Proxy-Authorization"], arrived.headers["Idempotency-Key"]) == (None, "k")


async def test_a_tunnel_is_reused_and_is_unknown_when_it_breaks(certificate):
    with serving_sockets(OK, certificate) as server, serving_sockets(relaying_to(server.url)) as proxy:
        server.script = [OK, answering(then="close")]
        async with worker(server.url, proxy=proxy.url) as call:
            await call("before")
            with pytest.raises(OutcomeUnknown):
                await call("broken")
    assert (seen(server), len(proxy.requests)) == ([("before", 0), ("broken", 0)], 1)


async def test_a_proxy_that_is_not_named_is_not_used(server, monkeypatch):
    with serving_sockets(relaying_to(server.url)) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with worker(server.url) as call:
            assert (await call("k"), proxy.requests) == ("done", [])


async def test_a_proxy_that_cannot_be_used_sends_nothing_and_is_never_bypassed(server, monkeypatch):
    refusal = answering(reply(407, "no such login: hunter2"))
    with refusing_url() as nowhere, serving_sockets(refusal) as proxy:
        async with worker(server.url, proxy_env="EGRESS") as call:
            for value, words in (
                ("", "EGRESS is not set"),
                ("me:hunter2@127.0.0.1", "EGRESS is not the URL of an HTTP proxy"),
                (nowhere, "cannot connect to .* through the proxy"),
                (proxy.url.replace("//", "//me:hunter2@"), "407"),
            ):
                monkeypatch.setenv("EGRESS", value)
                with pytest.raises(NotApplied, match=words) as raised:
                    await call("k")
                assert "hunter2" not in str(raised.value)
    assert server.requests == []


async def test_a_certificate_that_is_not_trusted_sends_nothing(certificate, tmp_path):
    write_certificate(other := tmp_path / "other.pem")
    with serving_sockets(OK, other) as server:
        async with worker(server.url) as call:
            with pytest.raises(NotApplied, match="CERTIFICATE_VERIFY_FAILED"):
                await call("k")
    assert server.requests == []
