"""Reads SOP-Bench's email rows, and splits them into a development set and a test set."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path

Row = dict[str, str]

SEED = 1
DEVELOPMENT_ROWS = 20
TEST_ROWS = 100


def read_rows(folder: Path) -> list[Row]:
    with (folder / "email_intent" / "test_set_with_outputs.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def split(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Fills the development set with whole products, and draws the test rows from the other products."""
    generator = random.Random(SEED)
    products = sorted({row["product_id"] for row in rows})
    generator.shuffle(products)
    development: list[Row] = []
    while len(development) < DEVELOPMENT_ROWS and products:
        product = products.pop()
        development += [row for row in rows if row["product_id"] == product]
    rest = [row for row in rows if row["product_id"] in products]
    generator.shuffle(rest)
    return development, rest[:TEST_ROWS]
