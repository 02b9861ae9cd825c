"""Tests on generated types that a value is the same after it has been stored and read back."""

import asyncio
import json
import os
import subprocess
import sys

from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from interlock.contracts import Context
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import require_storable
from interlock.services.adapters.python.results import ResultType
from tests.support import signatures
from tests.support.servers import ROOT

CONTEXT = Context(run="r", step="s", principal="p", attempt=1, deadline=0)


def journaled(schema, value):
    require_storable(value, "tool_error", "value")
    return schemas.conform(schema, json.loads(json.dumps(value)), "verification_failed", "value")


async def round_trip(seed):
    annotation, value = signatures.example(seed)
    received = []
    tool = signatures.echo(annotation, value, received)
    result = journaled(tool.capability.result, ResultType(annotation).result(value))

    args = tool.complete({"value": result})
    assert tool.complete(args) == args
    preview = await tool.preview(args, CONTEXT)
    receipt = journaled(tool.capability.result, await tool.call(args, CONTEXT))
    await tool.undo(args, receipt, CONTEXT)
    await tool.call(journaled(tool.capability.preview, preview), CONTEXT)

    as_argument, as_receipt, as_previewed = received
    assert as_argument == value
    assert as_receipt == value
    assert as_previewed == value
    assert receipt == result


# Shrinking is off, because a smaller seed does not give a simpler case.
@settings(max_examples=250, phases=[Phase.explicit, Phase.generate])
@example(248)  # A Decimal in a model that writes infinity as text.
@given(st.integers(0, 2**32))
def test_a_value_comes_back_equal_and_as_it_was_previewed(seed):
    asyncio.run(round_trip(seed))


def test_a_value_hashes_the_same_in_another_process():
    count = 120
    command = [sys.executable, "-m", "tests.support.signatures", str(count)]
    theirs = [
        subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True).split()
        for hash_seed in ("1", "2")
    ]
    assert theirs[0] == theirs[1] == [signatures.digest(seed) for seed in range(count)]
