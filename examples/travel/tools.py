"""Three booking services. A booking is a file in .interlock/bookings. Venice has no cars."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel

from interlock.contracts import Context, NotApplied, Toolbox

tools = Toolbox()
BOOKINGS = Path(__file__).parent / ".interlock" / "bookings"


class Quote(BaseModel):
    price: int


class Booking(BaseModel):
    reference: str


@tools.read("prices.quote", authoritative=True)
def quote_price(what: Literal["flight", "hotel", "car"], city: str) -> Quote:
    return Quote(price={"flight": 30000, "hotel": 45000, "car": 15000}[what])


def declare(service: str) -> None:
    # The key names the file, so booking again changes nothing.
    @tools.effect(f"{service}.book", idempotent_for="30d", settles_within="1s")
    def book(city: str, ctx: Context) -> Booking:
        if (service, city) == ("cars", "Venice"):
            raise NotApplied("there are no cars in Venice")
        booking = Booking(reference=quote(ctx.idempotency_key, safe=""))
        BOOKINGS.mkdir(parents=True, exist_ok=True)
        (BOOKINGS / booking.reference).write_text(city, encoding="utf-8")
        return booking

    @book.rollback
    def cancel(receipt: Booking) -> None:
        (BOOKINGS / Path(receipt.reference).name).unlink(missing_ok=True)


for each in ("flights", "hotels", "cars"):
    declare(each)
