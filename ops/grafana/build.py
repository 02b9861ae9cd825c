"""Writes the dashboards: python -m ops.grafana.build. A test checks that the files are up to date."""

import json
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).with_name("dashboards")
QUEUE = "{{stage}} {{capability}}"


class Panel(NamedTuple):
    title: str
    query: str
    unit: str = "short"
    legend: str | None = None
    """A panel without a legend shows a single figure."""
    alarming: float | None = None


def rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate(interlock_{metric}[$__rate_interval]))"


def total(metric: str) -> str:
    return f"round(sum(increase(interlock_{metric}[$__range])))"


def per_queue(metric: str) -> str:
    return f"max by (stage, capability) (interlock_{metric})"


STORE_SHARE = "max by (store) (interlock_storage_bytes / interlock_storage_limit_bytes)"
DASHBOARDS = {
    ("pipeline", "Pipeline health"): [
        Panel("Queues with no worker", f"sum({per_queue('workers')} == bool 0)", alarming=1),
        Panel("Oldest message", "max(interlock_oldest_message_age_seconds)", "s", alarming=60),
        Panel("Set aside", "max(interlock_set_aside_messages)", alarming=1),
        Panel("Waiting for a person", "sum(max by (kind) (interlock_open_tasks))"),
        Panel("Backlog", per_queue("backlog_messages"), legend=QUEUE),
        Panel("Age of the oldest message", per_queue("oldest_message_age_seconds"), "s", QUEUE),
        Panel("Messages handled", rate("messages_total", "stage, capability"), "ops", QUEUE),
        Panel(
            "Time to handle, 95th percentile",
            f"histogram_quantile(0.95, {rate('handling_seconds_bucket', 'le, stage, capability')})",
            "s",
            QUEUE,
        ),
        Panel("Workers", per_queue("workers"), legend=QUEUE),
        Panel("Redeliveries", rate("redeliveries_total", "stage"), "ops", "{{stage}}"),
        Panel("Runs ended", rate("runs_total", "status"), "ops", "{{status}}"),
        Panel("Failures by code", rate('runs_total{status="failed"}', "code") + " > 0", "ops", "{{code}}"),
        Panel("Tool calls set aside", "max by (capability) (interlock_set_aside_commands)", legend="{{capability}}"),
    ],
    ("effects", "Effects and approvals"): [
        Panel("Unknown effects", 'max(interlock_open_tasks{kind="reconcile"})', alarming=1),
        Panel("Contradicting receipts", total("ledger_contradictions_total"), alarming=1),
        Panel("Approvals waiting", 'max(interlock_open_tasks{kind="approval"})'),
        Panel("Applied", total('effects_total{state="applied"}')),
        Panel("Effects by state", rate("effects_total", "state"), "ops", "{{state}}"),
        Panel("People's decisions", rate('gate_results_total{tier="people"}', "result"), "ops", "{{result}}"),
        Panel("Open tasks", "max by (kind) (interlock_open_tasks)", legend="{{kind}}"),
        Panel("Age of the oldest task", "max by (kind) (interlock_oldest_task_age_seconds)", "s", "{{kind}}"),
    ],
    ("capacity", "Storage, throttles and schedules"): [
        Panel("Writes with no room", "max(interlock_storage_full)", alarming=1),
        Panel("Fullest store", f"max({STORE_SHARE})", "percentunit", alarming=0.8),
        Panel("Calls waiting for a throttle", "sum(interlock_throttle_waiting)"),
        Panel("Paused schedules", "sum(max by (schedule) (interlock_schedule_paused))"),
        Panel("Space used", "max by (store) (interlock_storage_bytes)", "bytes", "{{store}}"),
        Panel("Share of the limit", STORE_SHARE, "percentunit", "{{store}}"),
        Panel("Waiting for a throttle", "sum by (throttle) (interlock_throttle_waiting)", legend="{{throttle}}"),
        Panel(
            "Mean wait for a throttle",
            rate("throttle_wait_seconds_total", "throttle")
            + f" / clamp_min({rate('throttle_waits_total', 'throttle')}, 1e-9)",
            "s",
            "{{throttle}}",
        ),
        Panel("Overdue ticks", "max by (schedule) (interlock_schedule_overdue_seconds)", "s", "{{schedule}}"),
        Panel(
            "Time since the last tick, by outcome",
            "time() - (max by (schedule, outcome) (interlock_schedule_last_tick_timestamp_seconds) > 0)",
            "s",
            "{{schedule}} {{outcome}}",
        ),
    ],
    ("gate", "Gate and cost"): [
        Panel("Passed", total('gate_results_total{result="passed"}')),
        Panel("Refused", total('gate_results_total{result="failed"}')),
        Panel("Tokens", total("model_tokens_total")),
        Panel("Cost", "sum(increase(interlock_model_usd_total[$__range]))", "currencyUSD"),
        Panel("Verdicts by tier", rate("gate_results_total", "tier, result"), "ops", "{{tier}} {{result}}"),
        Panel(
            "Share refused, by tier",
            rate('gate_results_total{result="failed"}', "tier") + f" / ({rate('gate_results_total', 'tier')} > 0)",
            "percentunit",
            "{{tier}}",
        ),
        Panel("Tokens a second", rate("model_tokens_total", "capability"), legend="{{capability}}"),
        Panel("Cost an hour", "3600 * " + rate("model_usd_total", "capability"), "currencyUSD", "{{capability}}"),
    ],
}


def drawn(index: int, panel: Panel) -> dict[str, Any]:
    """Returns a panel's JSON. Four figures go across the top, and the charts follow in pairs."""
    chart = index - 4
    place = (
        {"x": chart % 2 * 12, "y": 4 + chart // 2 * 8, "w": 12, "h": 8}
        if panel.legend
        else {"x": index * 6, "y": 0, "w": 6, "h": 4}
    )
    steps = [
        {"color": "green", "value": None},
        *([{"color": "red", "value": panel.alarming}] if panel.alarming else []),
    ]
    return {
        "id": index + 1,
        "type": "timeseries" if panel.legend else "stat",
        "title": panel.title,
        "gridPos": place,
        "datasource": {"type": "prometheus", "uid": "prometheus"},
        "targets": [
            {"refId": "A", "expr": panel.query, "legendFormat": panel.legend or "", "instant": not panel.legend}
        ],
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0, "thresholds": {"mode": "absolute", "steps": steps}}},
    }


def files() -> dict[Path, str]:
    header = {"tags": ["interlock"], "schemaVersion": 41, "refresh": "10s", "time": {"from": "now-1h", "to": "now"}}
    links = [{"type": "dashboards", "tags": ["interlock"]}]
    written = {}
    for (name, title), panels in DASHBOARDS.items():
        opening = json.dumps({"uid": f"interlock-{name}", "title": title, **header, "links": links}).removesuffix("}")
        rows = ",\n ".join(json.dumps(drawn(*each)) for each in enumerate(panels))
        written[FOLDER / f"{name}.json"] = f'{opening}, "panels": [\n {rows}\n]}}\n'
    return written


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
