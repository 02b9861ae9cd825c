"""`redact: always`, as a plain NATS client and the command line meet it."""

import json

import yaml

from tests.services.host.test_plain_client import ask, connect, next_json
from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec

TOOLS = """
from interlock.contracts import Toolbox

tools = Toolbox()


@tools.effect("pay")
def pay(payee: str) -> dict:
    return {"payee": payee}
"""
STEPS = """
    - {id: pay, effect: pay, with: {payee: "${who}"}, key: "${who}", rollback: none, approval: {role: finance}}
    - end: "${pay}"
    """


async def test_no_notice_carries_a_secret_and_whoever_decides_asks_for_the_task(shell, nats):
    settings = {"principals": PRINCIPALS, "policy": [ALLOW_ALL], "tools": [{"python": "tools.py"}], "redact": "always"}
    (shell.folder / "interlock.yaml").write_text(yaml.safe_dump(settings | {"journal": nats.url}))
    (shell.folder / "tools.py").write_text(TOOLS)
    shell.start("serve", "all")
    bot, boss = await connect(nats.url, "bot"), await connect(nats.url, "boss")
    statuses, notices = await bot.subscribe("interlock.status.bot.*"), await boss.subscribe("interlock.tasks.boss")
    await boss.flush()
    source = spec(STEPS, inputs={"who": {}}, telemetry={"redact": ["pay.payee"]})
    await ask(bot, "interlock.submit.bot", {"id": "r", "spec": source, "inputs": {"who": "Ann Secret"}})
    sent = [await next_json(notices), await next_json(statuses)]
    shown = shell("show", "r", "--as", "boss").out
    assert ("Ann Secret" in shown, "interlock tasks --run r" in shown) == (False, True)
    [task] = (await ask(boss, "interlock.api.boss.tasks", {"run": "r"}))["tasks"]
    assert task["args"] == {"payee": "Ann Secret"}
    reply = await ask(boss, "interlock.api.boss.approve", {"task": task["id"], "hash": task["hash"], "redact": False})
    sent.append(await next_json(statuses))
    assert [each["truncated"] for each in sent] == [True] * 3
    assert (reply["ok"], sent[-1]["status"], "Ann Secret" in json.dumps([reply, sent])) == (True, "succeeded", False)
    assert (await ask(boss, "interlock.api.boss.journal", {"run": "r"}))["error"]["code"] == "forbidden"
    assert shell.json("show", "r", "--as", "bot")["output"] == {"payee": "Ann Secret"}
    await bot.close()
    await boss.close()
