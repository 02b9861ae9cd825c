"""A LangGraph graph as a read tool. Its nodes are plain functions here, so that it runs with no model.

A read must not mutate: retries, repairs and crashes run it again, and nobody approves it. If your graph sends, pays or
writes, have it return what it would do, and do that in an `effect` step after it.
"""

import re
from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

from interlock.contracts import Context, Toolbox

tools = Toolbox()


class Notes(TypedDict):
    text: str
    feedback: list[str]
    amounts: list[int]
    total: int


def find_amounts(notes: Notes) -> dict[str, list[int]]:
    """It overlooks credits until it has been told that its total was refused."""
    pattern = r"-?\d+" if notes["feedback"] else r"\d+"
    return {"amounts": [int(found) for found in re.findall(pattern, notes["text"])]}


def add_up(notes: Notes) -> dict[str, int]:
    return {"total": sum(notes["amounts"])}


graph = StateGraph(Notes).add_sequence([find_amounts, add_up])
agent = graph.add_edge(START, "find_amounts").add_edge("add_up", END).compile()


class Reading(BaseModel):
    amounts: list[int]
    total: int


@tools.read("invoices.read")
async def read_invoice(text: str, ctx: Context) -> Reading:
    notes = await agent.ainvoke(Notes(text=text, feedback=list(ctx.feedback), amounts=[], total=0))
    return Reading(amounts=notes["amounts"], total=notes["total"])
