# `interlock test workflow.yaml` runs these, and calls no tool.
scenarios:
  - name: a low shelf is topped up
    inputs: {item: bolts}
    tools:
      stock.get: {returns: {count: 20, target: 50}}
    expect:
      effects: [{step: order, args: {item: bolts, quantity: 30}}]
      output: {ordered: 30}
  - name: a full shelf is left alone
    inputs: {item: bolts}
    tools:
      stock.get: {returns: {count: 50, target: 50}}
    expect:
      effects: []
