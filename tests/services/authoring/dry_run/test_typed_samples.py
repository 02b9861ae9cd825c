"""Made-up values fit their formats, and `test --generate` moves decimals and times across their thresholds."""

import jsonschema_rs
import pytest

from interlock.contracts.json_schema.schemas import violations
from interlock.services.authoring.dry_run.samples import Samples
from tests.services.authoring.dry_run.test_dry_runs import generated


@pytest.mark.parametrize("name", ["decimal", *jsonschema_rs.known_formats(jsonschema_rs.Draft202012)])
def test_a_sample_fits_its_format(name):
    schema = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string", "format": name}]}
    sample = Samples().of(schema, "x")
    assert (len(sample), violations(schema, sample, assert_formats=True)) == (2, [])


async def test_generating_through_decimals_and_times(tmp_path):
    (tmp_path / "interlock.yaml").write_text("principals: {me: {}}")
    (tmp_path / "w.yaml").write_text("""
        version: 1
        workflow: w
        intent: {owner: o, objective: o}
        inputs:
          total: {schema: {type: string, format: decimal}}
          due: {schema: {type: string, format: date}}
          at: {schema: {type: string, format: date-time}}
          opens: {schema: {type: string, format: time}}
          term: {schema: {type: string, format: duration}}
        steps:
          - switch:
              - {when: "total + '5.00' > '255.00'", then: [{end: a}]}
              - {when: "due > '2026-06-30'", then: [{end: b}]}
              - {when: "at < timestamp('2025-01-01T00:00:00Z')", then: [{end: c}]}
              - {when: "opens > '12:00:00'", then: [{end: d}]}
              - {when: "term > duration('30d')", then: [{end: e}]}
            default: [{end: f}]
        acceptance: {ends: output != ''}
    """)
    scenarios = await generated(tmp_path, "w.yaml")
    assert {each["expect"]["output"] for each in scenarios} == set("abcdef")
    assert {each["inputs"]["total"] for each in scenarios} >= {"250.00", "250.01"}
