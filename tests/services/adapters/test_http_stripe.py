"""The manual's Stripe settings against localstripe, which ignores idempotency keys, so that any repeat shows."""

import json
import re
import signal

import pytest

from interlock.contracts import ToolError, documents
from tests.services.adapters.http_provider import context, load, serving
from tests.support.engine import spec
from tests.support.servers import ROOT

REST_OF_SETTINGS = """
workers: {lease: 1s}
policy: [{name: stripe, allow: ["stripe.*"]}]
"""
STEPS = """
- id: refund
  effect: stripe.refund
  with: {charge: "${charge}", amount: 2500, metadata: {reason: "arrived broken & late"}}
  key: "refund:commande 1"
  rollback: none
  timeout: 2s
- end: "${refund.id}"
"""


def manuals_settings(url):
    page = (ROOT / "docs/how-to/remote-tools.md").read_text()
    settings = re.search(r"### A Stripe refund\s+```yaml\n(.*?)```", page, re.DOTALL)[1]
    settings = re.sub(r"https://[^/]+", url, settings)
    return re.sub(r"settles_within: \w+", "settles_within: 200ms", settings)


@pytest.mark.parametrize(("point", "made_before_the_kill"), [("after_provider", 1), ("after_started", 0)])
def test_a_refund_whose_worker_is_killed_is_made_once(refund_project, point, made_before_the_kill):
    shell, charge = refund_project.shell, refund_project.engine["orders"]["o-1"]["charge"]
    # The look-up must pass over other refunds of the same amount, with and without a key.
    for metadata in ({}, {"metadata[interlock_key]": "refund:other"}):
        refund_project.stripe("/v1/refunds", {"charge": charge, "amount": 2500} | metadata)
    others = refund_project.refunds("o-1")
    shell.env["STRIPE_KEY"] = "sk_test_manual"
    (shell.folder / "tools.py").unlink()
    (shell.folder / "interlock.yaml").write_text(manuals_settings(refund_project.stripe_url) + REST_OF_SETTINGS)
    (shell.folder / "spec.json").write_text(json.dumps(spec(STEPS, inputs={"charge": {}})))
    (shell.folder / "input.json").write_text(json.dumps({"charge": charge}))

    run = ("run", "spec.json", "--input", "input.json", "--id", "r")
    shell(*run, env={"INTERLOCK_CRASH_AT": point}, status=-signal.SIGKILL)
    assert len(refund_project.refunds("o-1")) == len(others) + made_before_the_kill
    finished = shell.json(*run)

    [made] = [refund for refund in refund_project.refunds("o-1") if refund not in others]
    assert (finished["status"], finished["output"], made["amount"]) == ("succeeded", made["id"], 2500)
    assert made["metadata"] == {"reason": "arrived broken & late", "interlock_key": "refund:commande%201"}


async def test_a_look_up_that_has_not_seen_every_refund_does_not_say_no_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIPE_KEY", "sk_test_manual")
    with serving() as provider:
        provider.script = [(200, {"data": [{"metadata": {}}], "has_more": more}) for more in (False, True)]
        settings = documents.load(manuals_settings(provider.url), "invalid_settings").value
        refund, args = load(tmp_path, *settings["tools"])["stripe.refund"], {"charge": "ch_1", "amount": 1}
        assert await refund.reconcile(args, context("k")) is None
        with pytest.raises(ToolError, match="gave false"):
            await refund.reconcile(args, context("k"))
