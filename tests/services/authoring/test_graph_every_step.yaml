version: 1
workflow: end
intent: {owner: tests, objective: Hold every kind of step.}
inputs:
  items: {schema: {type: array, items: {type: integer}}}
capabilities: [stock.count, stock.hold]
steps:
  - {id: left, call: stock.count}
  - {id: right, call: stock.count}
  - {id: end_1, set: "${left + right}"}
  - id: polling
    while: left < 3
    max: 5
    on_error: {budget_exceeded: escalate}
    do:
      - {id: pause, wait: {for: 90s}}
      - {id: again, call: stock.count, writes: left}
  - id: batch
    for_each: "${items}"
    concurrency: 4
    do:
      - {id: doubled, set: "${item * 2}"}
    collect: "${doubled}"
  - try:
      - try:
          - id: hold
            effect: stock.hold
            with: {amount: "${end_1}"}
            key: "hold:${run.id}"
            rollback: tool
            approval: {role: worker, when: end_1 > 5}
        catch:
          - {codes: approval_denied, then: []}
    catch:
      - codes: [tool_error, policy_denied]
        then:
          - {id: release, undo: [hold]}
          - {id: subgraph, fail: It could not be held.}
  - id: route
    switch:
      - when: size(batch) > 9
        then:
          - {id: opinion, ask: {role: finance, question: Is that too many}}
      - when: size(batch) > 3
        then:
          - {id: nudge, wait: {signal: go}}
    default: []
  - {id: gate, if: right == 0, then: [{end: 0}]}
  - {id: end, end: 1}
acceptance: {counted: output >= 0}
telemetry: {budget: {time: 1h}}
