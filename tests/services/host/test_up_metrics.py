"""`up --http`, and the metrics of storage and schedules."""

import os
import re
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.faults.payment_project import SETTINGS, SPEC, PaymentProject
from tests.ops.composed import fetch
from tests.support.servers import ROOT, nats_binary, wait_for

MORE = """
nats: {logins: logins, max_bytes: 100MB}
throttle: [{capability: pay, rate: 100/s}]
workflows: [flows]
schedules:
  good: {workflow: pay, cron: "* * * * * *", inputs: {order: a, size: 0}}
  failing: {workflow: pay, cron: "* * * * * *"}
  lost: {workflow: nowhere, cron: "* * * * * *"}
"""


def test_one_address_serves_every_services_metrics_and_their_readiness(shell):
    PaymentProject(shell)
    (shell.folder / "interlock.yaml").write_text(SETTINGS + MORE)
    (shell.folder / "flows").mkdir()
    (shell.folder / "flows/pay.yaml").write_text(SPEC)
    ready = shell.start("up", "--port", "0", "--http", "0", env={"INTERLOCK_NATS_SERVER": nats_binary()}).ready

    def values(name, *labels):
        families = text_string_to_metric_families(fetch(f"{ready['http']}/metrics"))
        found = (each for family in families for each in family.samples if each.name == f"interlock_{name}")
        return {" ".join(each.labels[label] for label in labels): each.value for each in found if each.value}

    outcomes = {"good started", "failing failed", "lost refused"}
    wait_for(lambda: outcomes <= values("schedule_last_tick_timestamp_seconds", "schedule", "outcome").keys(), "ticks")
    assert wait_for(lambda: values("effects_total", "service", "state").get("commit applied"), "a payment") == 1
    assert values("storage_limit_bytes", "store")["INTERLOCK_LEDGER"] == 15_000_000
    assert values("storage_bytes", "store")["account"] > 0
    assert (len(values("service_up", "service")), fetch(f"{ready['http']}/readyz")) == (6, "OK\n")

    used = "".join(
        file.read_text() for file in (ROOT / "ops/prometheus/alerts.yml", *ROOT.glob("ops/grafana/*/*.json"))
    )
    # Only notices are not set up here.
    served = fetch(f"{ready['http']}/metrics")
    assert {name for name in re.findall(r"interlock_\w+", used) if name not in served} == {"interlock_notices_total"}

    os.kill(ready["services"]["verify"], signal.SIGKILL)
    assert (fetch(f"{ready['http']}/readyz"), "verify" in values("service_up", "service")) == (None, False)
    wait_for(lambda: fetch(f"{ready['http']}/readyz"), "verify to be started again")
