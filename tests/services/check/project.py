"""The tools and policy that the compiler's tests check specs against."""

import re

from pydantic import BaseModel

from interlock.contracts import Toolbox
from interlock.contracts.capabilities import Capability
from interlock.contracts.library import Library, WorkflowText
from interlock.contracts.settings import Settings
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.cli.diagnostics import render_all
from interlock.services.gateway.submissions import compile_text

tools = Toolbox()


class Line(BaseModel):
    sku: str
    count: int


class Customer(BaseModel):
    name: str
    referrer: "Customer | None" = None


class Order(BaseModel):
    id: str
    total: int
    score: float
    placed_at: str
    lines: list[Line]
    stock: dict[str, int]
    note: str
    customer: Customer | None = None


class Receipt(BaseModel):
    id: str
    amount: int


@tools.read("orders.get", authoritative=True, untrusted=["note"])
def get_order(order: str) -> Order: ...


@tools.read("text.clean")
def clean(text: str) -> str: ...


@tools.read("text.score")
def score(text: str) -> float: ...


@tools.read("web.get", untrusted=True)
def fetch(url: str) -> dict[str, str]: ...


@tools.read("vault.read")
def read_vault() -> str: ...


@tools.read("staff.list")
def list_staff() -> list[str]: ...


@tools.effect("pay.send")
def pay(to: str, amount: int = 1) -> Receipt: ...


@pay.rollback
def take_back(receipt: Receipt) -> None: ...


@tools.effect("pay.wire")
def wire(amount: int) -> Receipt: ...


@tools.effect("log.add")
def log(entry: object) -> str: ...


CATALOG = {
    each.name: each
    for tool in (get_order, clean, score, fetch, read_vault, list_staff, pay, wire, log)
    for each in [PythonAdapter(tool).capability]
} | {"llm": Capability(name="llm", kind="model", arguments={}, result={})}
SETTINGS = Settings.model_validate(
    {
        "principals": {"bot": {"roles": ["support"]}, "lead": {"roles": ["finance"]}},
        "policy": [
            {"name": "work", "allow": ["orders.*", "text.*", "web.*", "pay.*", "log.*", "vault.*", "llm"]},
            {"name": "no-secrets", "deny": "vault.*"},
            {"name": "huge-wires", "deny": "pay.wire", "when": "args.amount > 9000"},
            {"name": "wires", "require_approval": "pay.wire", "approvers": "finance"},
        ],
    }
)


def check(text):
    """Checks a spec. The workflows that it may call follow it, each after a line such as `=== match.yaml ===`."""
    text, *called = re.split(r"^=== (\S+\.yaml) ===\n", text, flags=re.MULTILINE)
    files = zip(called[::2], called[1::2], strict=True)
    library = Library({file.removesuffix(".yaml"): WorkflowText(own, file) for file, own in files})
    return compile_text(text, CATALOG, SETTINGS, "bot", library)


def printed(result):
    return render_all(result.diagnostics, "spec.yaml")


def spec(steps, **sections):
    """A whole spec around some steps. A section given as None is left out."""
    used = dict.fromkeys(re.findall(r"(?:call|effect): ([\w.]+)", steps))
    sections = {
        "version": "1",
        "workflow": "sample",
        "intent": "{owner: support, objective: Test.}",
        "capabilities": f"[{', '.join(used)}]" if used else None,
        "acceptance": "{answered: output != null}",
    } | sections
    header = "".join(f"{name}: {text}\n" for name, text in sections.items() if text is not None)
    return f"{header}steps:\n{steps.strip()}\n"
