"""A schedule's settings, and its ticks through both clock changes."""

from datetime import UTC, datetime

import pytest

from interlock.contracts import cron
from interlock.contracts.errors import InterlockError
from interlock.services.project import Project


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


SPRING, AUTUMN = "2027-03-27T22:00", "2026-10-24T22:00"


@pytest.mark.parametrize(
    ("expression", "zone", "start", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", SPRING, "01:00:00"),
        ("30 2 * * *", "Europe/Berlin", AUTUMN, "00:30:00"),
        ("0,30 2,3 * * *", "Europe/Berlin", SPRING, "01:00:00 01:30:00"),
        ("0,30 2,3 * * *", "Europe/Berlin", AUTUMN, "00:00:00 00:30:00 02:00:00 02:30:00"),
        ("15 30 2 * * *", "Europe/Berlin", SPRING, "01:00:15"),
        ("15 30 2 * * *", "Europe/Berlin", AUTUMN, "00:30:15"),
        ("0 * * * *", "Europe/Berlin", SPRING, "23:00:00 00:00:00 01:00:00 02:00:00 03:00:00"),
        ("0 * * * *", "Europe/Berlin", AUTUMN, "23:00:00 00:00:00 01:00:00 02:00:00 03:00:00"),
        ("*/30 2 * * *", "Europe/Berlin", SPRING, ""),
        ("*/30 2 * * *", "Europe/Berlin", AUTUMN, "00:00:00 00:30:00 01:00:00 01:30:00"),
        ("0 0 * * *", "America/Santiago", "2026-09-06T01:00", "04:00:00"),
        ("15 2 * * *", "Australia/Lord_Howe", "2026-10-03T13:00", "15:30:00"),
    ],
)
def test_the_ticks_of_a_night_are_the_same_whenever_a_gateway_starts(expression, zone, start, expected):
    start, ticks = at(start), []
    end = start + 5 * 3600
    while (tick := cron.tick_after(expression, zone, ticks[-1] if ticks else start)) <= end:
        ticks.append(tick)
    assert " ".join(f"{datetime.fromtimestamp(each, UTC):%H:%M:%S}" for each in ticks) == expected
    for now in (minute + offset for minute in range(int(start), int(end), 300) for offset in (0, 7.5, 15, 299.9)):
        assert cron.tick_after(expression, zone, now) == next(each for each in [*ticks, tick] if each > now)


def load(tmp_path, entry, name="nightly"):
    fields = {"workflow": "invoices", "cron": '"0 2 * * *"'} | entry
    lines = "".join(f"    {key}: {value}\n" for key, value in fields.items())
    (tmp_path / "interlock.yaml").write_text(f"principals: {{ap-bot: {{}}}}\nschedules:\n  {name}:\n{lines}")
    return Project.load(tmp_path).settings.schedules[name]


@pytest.mark.parametrize(
    ("key", "value", "message", "hint"),
    [
        ("cron", '"0 25 * * *"', "bad hour", "hour (0-23)"),
        ("cron", '"0 2 * *"', "wrong number of fields", "MON-FRI"),
        ("cron", '"0 0 2 * * ?"', "bad day-of-week", "* instead of ?"),
        ("cron", '"0 0 30 2 *"', "bad day-of-month", "day of the month"),
        ("cron", '"0 0 */31 2 MON#5"', "matches no day", "day of the month"),
        ("zone", "Europe/Berlim", "no time zone", "'Europe/Berlin'"),
        ("zone", "new york", "no time zone", "'America/New_York'"),
        ("zone", "Europe", "no time zone", "Europe/"),
        ("zone", "../UTC", "no time zone", "UTC"),
        ("zone", "localtime", "on each machine", "Europe/Berlin"),
        ("as", "ap_bot", "no principal 'ap_bot'", "'ap-bot'"),
        ("workflow", "flows/invoices.yaml", "not a workflow's name", "`workflows`"),
        ("overlap", "queue", "cannot have this value", "'skip' or 'allow'"),
        ("catch_up", "60", "not a duration", "with a unit"),
        ("zones", "UTC", "unknown key", "'zone'"),
    ],
)
def test_a_mistake_is_located_and_has_a_hint(tmp_path, key, value, message, hint):
    with pytest.raises(InterlockError) as refusal:
        load(tmp_path, {key: value})
    [found] = refusal.value.diagnostics
    assert (found.path, found.line) == (f"schedules.nightly.{key}", {"workflow": 4, "cron": 5}.get(key, 6))
    assert message in found.message
    assert hint in found.hint


def test_a_name_leaves_room_for_the_ids_of_its_runs(tmp_path):
    with pytest.raises(InterlockError, match="too long"):
        load(tmp_path, {}, "n" * 41)


@pytest.mark.parametrize("written", ['"@daily"', '" 0  0 * *\\t* "'])
def test_shorthands_and_spacing(tmp_path, written):
    assert load(tmp_path, {"cron": written}).cron == "0 0 * * *"
