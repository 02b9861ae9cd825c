"""`now()`, computed waits, and waits for the first of several signals."""

from datetime import UTC, datetime, timedelta

import pytest

from interlock.contracts import NotApplied
from interlock.contracts.errors import InterlockError

DAY_S = 86_400
DATE = {"due": {"schema": {"type": "string", "format": "date"}}}


def day(offset):
    return (datetime.now(UTC) + timedelta(days=offset)).date().isoformat()


async def test_now_moves_with_the_run_and_compares_with_every_kind_of_time(engine):
    steps = """
        - {id: before, set: "${now()}"}
        - wait: {for: 2d}
        - {id: late, set: "${now( ) > due}", checks: {moved: "now() - timestamp(before) > duration('47h')"}}
        - end:
            late: ${late}
            hours: ${(now() - timestamp(run.started_at)).getHours()}
            others: ["${now() > '2020-01-31'}", "${now() >= run.started_at}", "${now() + duration('1h') > now()}"]
            text: ${'now()'}
    """
    run = await engine.run(steps, {"due": day(1)}, declared=DATE)
    engine.skip(2 * DAY_S + 1)
    assert (await engine.ends(run.run)).output == {"late": True, "hours": 48, "others": [True] * 3, "text": "now()"}


async def test_every_attempt_at_an_effect_sends_the_same_now(engine):
    sent = []

    @engine.tools.effect("log.stamp")
    def stamp(at: str) -> str:
        sent.append(at)
        if len(sent) == 1:
            raise NotApplied("busy", retry=True)
        return at

    run = await engine.run("""
        - {id: s, effect: log.stamp, with: {at: "${now()}"}, key: "${run.id}", rollback: none, retry: {backoff: 20ms}}
        - end: ${s}
    """)
    assert sent == [run.output] * 2


@pytest.mark.parametrize("wait", ['{until: "${due}"}', '{for: "${due - now()}"}', "{until: DUE}"])
async def test_a_computed_wait_ends_at_its_time(engine, wait):
    due = day(3)
    run = await engine.run(f"- wait: {wait.replace('DUE', due)}\n- end: ${{now() >= due}}", {"due": due}, declared=DATE)
    ends_at = datetime.fromisoformat(run.waiting_for[0].split()[0])
    assert abs(ends_at - datetime.fromisoformat(f"{due}T00Z")) < timedelta(seconds=1)
    engine.skip(3 * DAY_S + 1)
    assert (await engine.ends(run.run)).output is True


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("until", "2020-01-31T09:00:00+01:00", None),
        ("for", "-3d", None),
        ("until", "31.01.2027", "needs a date-time"),
        ("until", None, "needs a date-time"),
        ("for", 5, "needs a duration"),
        ("until", "9999-12-31", "100 years"),
    ],
)
async def test_a_past_time_ends_a_wait_at_once_and_a_bad_one_is_an_error(engine, key, value, error):
    run = await engine.run(f'- wait: {{{key}: "${{at}}"}}\n- end: done', {"at": value})
    if error:
        assert run.error.code == "expression_error" and error in run.error.message
    else:
        assert run.output == "done"


async def test_the_first_of_several_signals_wins_and_the_other_is_kept(engine):
    run = await engine.run("""
        - {id: go, wait: {signal: go}}
        - {id: first, wait: {signal: [paid, void]}, schema: &counted {properties: {value: {type: integer}}}}
        - {id: second, wait: {signal: [paid, void]}, schema: *counted}
        - {id: third, wait: {signal: [paid, void]}, schema: *counted}
        - end: ["${first}", "${second}", "${third.name}"]
    """)
    client = await engine.client()
    with pytest.raises(InterlockError, match="integer"):
        await client.signal(run.run, "paid", "text")
    for name, value in [("void", 1), ("paid", 2), ("go", None)]:
        run = await client.signal(run.run, name, value)
    assert run.waiting_for == ("the signal paid or void (third)",)
    done = await client.signal(run.run, "paid", 3)
    assert done.output == [{"name": "void", "value": 1}, {"name": "paid", "value": 2}, "paid"]
