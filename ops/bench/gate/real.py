"""Measures the email pipeline on a real model, with the gate off and on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from interlock.contracts.cel import expressions
from ops.bench.gate.arms import MODEL, Case, build_project, gate_off, read_spec, run_arm
from ops.bench.gate.catalog import catalog_tools, listing_of
from ops.bench.gate.emails import Row
from ops.bench.gate.replies import StoredModel
from ops.bench.gate.shares import Comparison

SPEC = "emails.yaml"
# A word of each intent label. A row with any other label cannot be got right.
_TOPICS = {"listed": "hidden", "pricing": "price", "description": "description", "generic": "advice"}


def case_of(row: Row) -> Case:
    topic = next((topic for word, topic in _TOPICS.items() if word in row["seller_intent"]), None)
    return Case(
        {"email_id": row["email_id"], "email": row["email_body"]},
        {"product": row["product_id"], "topic": topic, "action": row["action"].strip().lower()},
    )


async def measure(rows: Sequence[Row], catalog: Sequence[Row], base_url: str, replies: Path) -> Comparison:
    project = build_project(base_url=base_url, temperature=0, max_tokens=24)
    project.tools = catalog_tools(catalog)
    model = StoredModel(project.models[MODEL], replies)
    spec, cases = read_spec(SPEC), [case_of(row) for row in rows]
    off = await run_arm(project, model, gate_off(spec), cases)
    return Comparison("Real model", off, await run_arm(project, model, spec, cases))


def topics_allowed(rows: Sequence[Row]) -> Counter[int]:
    """Counts the rows by how many topics would pass the checks, to show how much the checks decide alone."""
    step = next(step for step in read_spec(SPEC)["steps"] if step.get("id") == "topic")

    def passes(row: Row, topic: str) -> bool:
        scope = {"self": topic, "email": row["email_body"], "listing": listing_of(row).model_dump()}
        return all(expressions.holds(check, scope) for check in step["checks"].values())

    return Counter(sum(passes(row, topic) for topic in step["schema"]["enum"]) for row in rows)
