"""The email pipeline's only tool, a product catalog. It is built without the label columns."""

from collections.abc import Sequence

from pydantic import BaseModel

from interlock.contracts import Toolbox
from interlock.contracts.tools import ToolError
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.python.adapter import PythonAdapter
from ops.bench.gate.emails import Row


class Listing(BaseModel):
    price: float
    hold: str
    """Why buyers cannot see the listing. It is empty if they can."""


def listing_of(row: Row) -> Listing:
    return Listing(price=float(row["listing_price"] or 0), hold=row["listing_status_details"].strip())


def catalog_tools(rows: Sequence[Row]) -> dict[str, Adapter]:
    listings: dict[str, dict[str, Listing]] = {}
    for row in rows:
        listings.setdefault(row["product_id"], {})[row["email_id"]] = listing_of(row)
    tools = Toolbox()

    @tools.read("catalog.get", authoritative=True)
    async def get(product: str, as_of_email: str) -> Listing:
        """Rows that share a product id disagree about it, so an email gets its own row's version if there is one."""
        if product not in listings:
            raise ToolError("there is no such product")
        return listings[product].get(as_of_email) or next(iter(listings[product].values()))

    return {name: PythonAdapter(tool) for name, tool in tools.tools.items()}
