"""Notices through Apprise: what reaches a mail server, and what Slack and Teams would be sent."""

import json
import logging
import re
from logging.handlers import BufferingHandler

import pytest
import requests

from tests.services.gateway.notices.test_webhooks import host_of
from tests.support.engine import until

ASK = """
    - {id: q, ask: {question: "${text}", title: "${text}", role: finance}, schema: {}}
    - end: 1
"""
HOSTILE = (
    "=?utf-8?q?=0Ax?= Pay\r\nBcc: thief@example.com\n<!channel> <@U1> @here <at>Dave</at> "
    "[pay](https://example.com) *now* _now_ `x` <b>É</b> snake_case \u202egnp"
)


async def test_a_mail_is_plain_text_with_the_link_last_and_is_sent_again_after_a_refusal(engine, box, monkeypatch):
    logged = BufferingHandler(10_000)
    monkeypatch.setattr(logging.root, "handlers", [logged])
    box.reply = "451 try later"
    engine.settings["notify"] = [{"on": ["task_opened"], "role": "finance", "apprise_env": "FINANCE_MAIL"}]
    [gone] = (await engine.run(ASK, {"text": "soon decided"})).tasks
    await engine.run(ASK, {"text": HOSTILE}, id="r_1")
    await until(lambda: host_of(engine).outbox.counts["FINANCE_MAIL", "failed"] >= 2)
    await (await engine.client("boss")).answer(gone.id, 1)
    await engine.close()
    box.reply = "250 OK"
    engine.skip(900)
    await engine.settles()
    await until(lambda: box.mails)
    await engine.close()

    [mail], one_line = box.mails, " ".join(HOSTILE.replace("\u202e", "").split())
    assert box.recipients == ["finance@example.com"] and "bcc" not in mail
    assert mail.get_content_type() == "text/plain"
    assert mail["subject"] == "Answer needed: = ?utf-8?q?=0Ax?= Pay Bcc: thief@example.com <!channel> <@U1> @here <a..."
    lines = mail.get_content().splitlines()
    assert (lines[0], lines[-1]) == (f"Title: {one_line}", "http://127.0.0.1:8480/tasks/r_1.1")
    assert re.fullmatch("Notice: msg_[0-9a-f]{32}", lines[-3])
    assert {each.name for each in logged.buffer} == {"interlock"}


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("slack://T000/B000/XXXX", "\nhttp://127.0.0.1:8480/tasks/r_1.1"),
        (
            "slack://T000/B000/XXXX?blocks=yes&format=markdown",
            "<http://127.0.0.1:8480/tasks/r_1.1|Open in the console>",
        ),
        ("workflows://127.0.0.1/flow/signature", "[Open in the console](http://127.0.0.1:8480/tasks/r_1.1)"),
    ],
)
async def test_text_makes_no_mention_or_markup_in_a_chat(engine, hooks, monkeypatch, url, link):
    send = requests.Session.send

    def on_loopback(session, request, **options):
        request.url = f"{hooks.url}/chat"
        response = send(session, request, **options | {"proxies": {}})
        response._content = b"ok"
        return response

    monkeypatch.setattr(requests.Session, "send", on_loopback)
    monkeypatch.setenv("CHAT", url)
    hooks.answers["/chat"] = 200
    engine.settings["notify"] = [{"on": "task_opened", "apprise_env": "CHAT"}]
    await engine.run(ASK, {"text": HOSTILE}, id="r_1")
    await until(lambda: host_of(engine).outbox.counts["CHAT", "sent"])

    [body] = hooks.taken("/chat")
    texts = [text for text in texts_in(json.loads(body)) if "channel" in text]
    assert len(texts) == 2 and texts[1].endswith(link) and "É" in texts[1] and "snake_case" in texts[1]
    for text in texts:
        assert not re.search(r"[<>@\[\]*`\\]|\b_now|&lt;", text.removesuffix(link)), text
    assert b"mention" not in body


def texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from texts_in(child)
