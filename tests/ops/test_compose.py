"""All of the compose deployment that can be checked without a Docker engine or Grafana."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from interlock.journal.routing import STAGES
from interlock.services.client import Client
from ops.grafana import build
from tests.ops.composed import Composed, compose_config, fetch, free_port
from tests.support.servers import ROOT, program, wait_for


@pytest.mark.parametrize("overrides", [(), ("ops/compose/cluster.yml",)])
def test_ports_are_on_loopback_and_the_stages_can_be_scaled(overrides):
    services = compose_config(*overrides)["services"]
    published = [(port["host_ip"], port["published"]) for each in services.values() for port in each.get("ports", ())]
    assert sorted(published) == [("127.0.0.1", port) for port in ("3000", "4222", "8480", "9090")]
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["prepare"]
    assert not any(key in services[stage] for stage in STAGES for key in ("ports", "container_name"))
    stores = [
        mount["source"] for each in services.values() for mount in each.get("volumes", ()) if mount["target"] == "/data"
    ]
    assert len(set(stores)) == (3 if overrides else 1)
    [discovery] = yaml.safe_load((ROOT / "ops/prometheus/prometheus.yml").read_text())["scrape_configs"][0][
        "dns_sd_configs"
    ]
    assert [services[name]["command"][-1] for name in discovery["names"]] == [f"0.0.0.0:{discovery['port']}"] * 6


@pytest.mark.parametrize("command", [("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml")])
def test_promtool(command):
    done = subprocess.run([program("promtool"), *command], cwd=ROOT / "ops/prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_dashboards_are_what_their_source_builds():
    assert {path: path.read_text() for path in build.FOLDER.iterdir()} == build.files()


@pytest.fixture
def collector():
    """Receives OTLP. `spans` holds each with its service's name."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            for batch in ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            ).resource_spans:
                [service] = [
                    each.value.string_value for each in batch.resource.attributes if each.key == "service.name"
                ]
                server.spans += [(service, span) for scope in batch.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def composed(tmp_path, model, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}", "OTEL_BSP_SCHEDULE_DELAY": "300"}
    stack = Composed(tmp_path / "compose", model.url, env)
    try:
        assert stack.start("prepare").wait(60) == 0
        stack.healthy(stack.start("nats"))
        stack.healthy(*map(stack.start, (*STAGES, "provider", "console")), stack.start("execute", "execute-2"))
        yield stack
    finally:
        stack.stop()


def start_prometheus(stack):
    """Starts Prometheus with the shipped configuration, but with fixed targets and shorter intervals."""
    config, folder = yaml.safe_load((ROOT / "ops/prometheus/prometheus.yml").read_text()), stack.folder
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "ops/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"] = [{"job_name": "interlock", "static_configs": [{"targets": stack.probes}]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/tsdb",
        f"--web.listen-address={address}",
    ]
    stack.processes.append(subprocess.Popen([program("prometheus"), *flags], stderr=subprocess.DEVNULL))

    def query(expression):
        expression = expression.replace("$__rate_interval", "10m").replace("$__range", "1h")
        body = fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        values = [float(each["value"][1]) for each in json.loads(body)["data"]["result"]] if body else []
        return [value for value in values if value == value]

    wait_for(lambda: query("sum(up)") == [7], "Prometheus to scrape all seven workers")
    return query


async def test_under_mixed_load_every_panel_has_data_and_no_signal_holds_a_value(composed, model, collector, shell):
    query, project = start_prometheus(composed), composed.folder / "console/project"
    model.says("not JSON", {"order_id": "o-3"}, "Order o-3 is refunded.")

    def ticket(requester, order):
        return {"ticket": {"requester": requester, "body": f"PRIVATE-WORDS about {order}"}}

    async with Client(project, principal="support-bot") as client:
        refund = project / "refund.yaml"
        paid = await client.run(refund, ticket("customer-1", "o-1"), id="paid")
        others = [
            await client.run(refund, ticket(*each))
            for each in [("customer-1", "o-1"), ("customer-2", "o-1"), *[("customer-1", "o-2")] * 2]
        ]
        others.append(await client.run(project / "assisted.yaml", ticket("customer-2", "o-3")))
        await client.acting_as("finance-lead").reject(others[2].tasks[0].id)
    assert [run.status for run in (paid, *others)] == [
        "succeeded",
        "succeeded",
        "failed",
        "waiting",
        "waiting",
        "succeeded",
    ]

    expected = {
        'sum(interlock_runs_total{status="succeeded"})': 3,
        'sum(interlock_runs_total{code=~"verification_failed|approval_denied"})': 2,
        'sum(interlock_effects_total{state="applied"})': 5,
        'sum(interlock_effects_total{state="reused"})': 1,
        'sum(interlock_gate_results_total{result="failed",tier=~"schema|conditions|people"})': 3,
        "sum(interlock_model_tokens_total)": 360,
        'max(interlock_open_tasks{kind="approval"})': 1,
        'max(interlock_workers{capability="orders.get"})': 2,
    }
    for expression, value in expected.items():
        wait_for(
            lambda expression=expression, value=value: query(expression) == [value], f"{expression} to be {value}", 40
        )
    for file in build.FOLDER.iterdir():
        for panel in json.loads(file.read_text())["panels"]:
            # This project has no schedule, so `up` stands in for those series. `test_up_metrics` has real ones.
            expression = re.sub(r"interlock_schedule_\w+", "up", panel["targets"][0]["expr"])
            wait_for(lambda expression=expression: query(expression), f"data for {panel['title']}", 20)

    def spans():
        return [
            (service, span)
            for service, span in collector.spans
            if any(each.value.string_value == "paid" for each in span.attributes)
        ]

    wait_for(lambda: len({service for service, _ in spans()}) == 6, "spans from all six services")
    [root] = [span for _, span in spans() if not span.parent_span_id]
    assert {(span.trace_id, span.parent_span_id or span.span_id) for _, span in spans()} == {
        (root.trace_id, root.span_id)
    }
    lines = [json.loads(line) for line in composed.logs().splitlines() if '"run": "paid"' in line]
    assert {line["trace_id"] for line in lines} == {root.trace_id.hex()}
    assert "payment" in {line.get("step") for line in lines}
    signals = (
        composed.logs() + str(collector.spans) + "".join(fetch(f"http://{probe}/metrics") for probe in composed.probes)
    )
    assert [secret for secret in ("PRIVATE-WORDS", "example.com", "customer-1") if secret in signals] == []

    report = shell.json("doctor", "--config", composed.folder / "parse/project")
    assert [each for each in report["checks"] if each["status"] != "ok"] == []
    assert {"fsync", "replicas", "streams", "consumers", "workers"} <= {each["check"] for each in report["checks"]}
