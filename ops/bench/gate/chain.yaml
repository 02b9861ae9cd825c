# Five agents in a row. Each is asked for the number after the last, so a mistake is carried to the end.
version: 1
workflow: chain
intent:
  owner: benchmark
  objective: Count five steps on from a number.
  constraints:
    - No number is negative.
inputs:
  start: {schema: {type: integer}}
capabilities: [model.default]
steps:
  - id: first
    with: {last: "${start}"}
    agent: &agent {model: model.default, prompt: Give the next number.}
    schema: &schema {type: integer}
    checks: &checks {not_negative: self >= 0}
    min_confidence: 0.7
  - {id: second, with: {last: "${first}"}, agent: *agent, schema: *schema, checks: *checks, min_confidence: 0.7}
  - {id: third, with: {last: "${second}"}, agent: *agent, schema: *schema, checks: *checks, min_confidence: 0.7}
  - {id: fourth, with: {last: "${third}"}, agent: *agent, schema: *schema, checks: *checks, min_confidence: 0.7}
  - {id: fifth, with: {last: "${fourth}"}, agent: *agent, schema: *schema, checks: *checks, min_confidence: 0.7}
  - end: {result: "${fifth}"}
acceptance:
  has_a_result: has(output.result)
escalation: {role: supervisor}
