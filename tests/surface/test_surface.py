"""Today's surface holds all that each release's did. Additions pass; `survey.py` says how a release is recorded."""

import copy
from pathlib import Path

import pytest

from tests.surface import importable
from tests.surface.facts import lost, of_json, of_schema
from tests.surface.survey import survey

SECTIONS = sorted(Path(__file__).parent.glob("releases/*/*.txt"))
every_section = pytest.mark.parametrize("file", SECTIONS, ids=lambda file: f"{file.parent.name}-{file.stem}")


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return survey(tmp_path_factory.mktemp("surface"))


@every_section
def test_nothing_that_was_released_is_gone(today, file):
    released = file.read_text().splitlines()
    assert released
    assert lost(released, today[file.stem]) == []


@pytest.mark.parametrize(
    ("section", "name"),
    [
        ("commands", "interlock cancel takes --rollback"),
        ("schemas", "settings.master_key_env"),
        ("documents", "interlock runs prints .runs[].submitted_at"),
        ("bus", "interlock.api.clerk.signal"),
        ("console", "POST /runs/r-1/resume"),
        ("metrics", "interlock_open_tasks"),
        ("python", "Client.acting_as"),
    ],
)
def test_a_removal_is_reported(today, section, name):
    released = (SECTIONS[0].parent / f"{section}.txt").read_text().splitlines()
    remaining = {fact for fact in today[section] if not fact.startswith(name)}
    assert any(fact.startswith(name) for fact in lost(released, remaining))


def _released(run, rollback=False, *, detach=False):
    pass


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (lambda run, rollback=False, reason=None, *, detach=False: None, True),
        (lambda run=None, rollback=False, detach=False: None, True),
        (lambda run, *, detach=False: None, False),
        (lambda run, undo=False, *, detach=False: None, False),
        (lambda run, *, rollback=False, detach=False: None, False),
        (lambda run, rollback=True, *, detach=False: None, False),
        (lambda run, reason=None, rollback=False, *, detach=False: None, False),
        (lambda run, rollback=False, *, reason, detach=False: None, False),
    ],
)
def test_a_signature_is_kept_only_if_every_old_call_means_the_same(later, is_kept):
    assert (lost(importable.of_function("f", _released), set(importable.of_function("f", later))) == []) == is_kept


def test_a_name_that_moved_is_reported():
    found = set(importable.facts({"interlock.contracts": "Toolbox Client", "interlock.nowhere": "Toolbox"}))
    assert {fact for fact in found if fact.startswith("from ")} == {"from interlock.contracts import Toolbox"}


def test_a_schema_may_gain_optional_fields_and_rename_its_classes():
    retry = {"type": "object", "properties": {"attempts": {"type": "integer"}}}
    schema = {"properties": {"retry": {"$ref": "#/$defs/Retry"}}, "$defs": {"Retry": retry}}
    released, later = set(of_schema("spec", schema)), copy.deepcopy(retry)

    def losses():
        renamed = {"properties": {"retry": {"$ref": "#/$defs/Policy"}}, "$defs": {"Policy": later}}
        return lost(released, set(of_schema("spec", renamed)))

    later["properties"]["jitter"] = {"type": "number"}
    assert losses() == []
    later["required"] = ["jitter"]
    assert losses() == ["spec.retry needs only: -"]
    del later["required"], later["properties"]["attempts"]
    assert losses() == ["spec.retry.attempts", "spec.retry.attempts may be integer"]


def test_a_document_may_gain_keys_but_not_change_their_types():
    released = set(of_json("run", {"usage": {"usd": 0.5}}))
    assert lost(released, set(of_json("run", {"usage": {"usd": 1, "tokens": 2}}))) == []
    assert lost(released, set(of_json("run", {"usage": {"usd": "0.5"}}))) == ["run.usage.usd is number"]
