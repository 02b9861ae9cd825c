"""A slip in a rule's names never switches the rule off in silence."""

import pytest
from pydantic import ValidationError

from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, spec

PAYING = "[{id: paid, effect: pay, with: {to: a, amount: 1000}, key: k, rollback: tool}, end: 1]"


def rule(engine, **slip):
    engine.settings["policy"] = [ALLOW_ALL, {"name": "big", "require_approval": "pay", "approvers": "finance"} | slip]
    return Bank(engine.tools)


@pytest.mark.parametrize(
    "slip", [{"require_approval": "pay\xa0"}, {"require_approval": "cheque, pay"}, {"roles": ["worker\xa0"]}]
)
async def test_stray_spaces_and_missing_brackets_change_nothing(engine, slip):
    bank = rule(engine, **slip)
    assert ((await engine.run(PAYING)).status, bank.calls) == ("waiting", 0)


@pytest.mark.parametrize(
    ("slip", "cause"),
    [({"deny": "p\u200bay"}, "can match no capability"), ({"roles": "worker, finance"}, r"as \[worker, finance\]")],
)
async def test_a_name_that_cannot_match_is_refused(engine, slip, cause):
    rule(engine, **slip)
    with pytest.raises(ValidationError, match=cause):
        engine.project()


@pytest.mark.parametrize(
    ("slip", "warning"),
    [
        ({"require_approval": "pai"}, ("the rule big names pai, which matches no capability", "did you mean 'pay'?")),
        ({"roles": "WORKER"}, ("the rule big applies to the role WORKER, which nobody has", "did you mean 'worker'?")),
    ],
)
async def test_check_warns_of_a_misspelt_name(engine, slip, warning):
    rule(engine, **slip)
    assert warning in [
        (each.message, each.hint) for each in (await (await engine.client()).check(spec(PAYING))).diagnostics
    ]
