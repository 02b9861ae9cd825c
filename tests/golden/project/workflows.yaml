version: 1
workflow: pay
intent: {owner: finance, objective: Pay an order}
inputs: {order: {schema: {type: string}}, amount: {schema: {type: integer, default: 100}}}
capabilities: [pay]
steps:
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${amount}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: secret
intent: {owner: finance, objective: Pay a confidential order}
inputs: {order: {schema: {type: string}, classification: confidential}, amount: {schema: {type: integer, default: 100}}}
capabilities: [pay]
steps:
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${amount}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: retained
intent: {owner: finance, objective: Pay and forget}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
telemetry: {retention: 65s}
---
version: 1
workflow: priced
intent: {owner: finance, objective: Pay the listed price}
inputs: {order: {schema: {type: string}}}
capabilities: [price, pay]
steps:
  - {id: cost, call: price, with: {order: "${order}"}, checks: {positive: self > 0}}
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${cost}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: escalating
intent: {owner: finance, objective: Ask for a price that cannot be read}
inputs: {order: {schema: {type: string}}}
capabilities: [price, pay]
steps:
  - id: cost
    call: price
    with: {order: "${order}"}
    on_error: {tool_error: escalate}
    escalation: {role: finance}
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${cost}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: checked
intent: {owner: finance, objective: Have a price checked}
inputs: {order: {schema: {type: string}}}
capabilities: [price, pay]
steps:
  - id: cost
    call: price
    with: {order: "${order}"}
    checks: {fair: {ask: {role: finance, question: "Is ${self} fair?"}}}
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${cost}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: asking
intent: {owner: finance, objective: Ask what to pay}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - {id: cost, ask: {role: finance, question: "How much is ${order}?"}, schema: {type: integer}}
  - {id: paid, effect: pay, with: {order: "${order}", amount: "${cost}"}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: signalled
intent: {owner: finance, objective: Pay and await the delivery}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - {id: delivery, wait: {signal: delivered}, schema: {type: string}}
  - end: "${paid}, ${delivery}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: delayed
intent: {owner: finance, objective: Pay after a pause}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - wait: {for: 65s}
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: dormant
intent: {owner: finance, objective: Pay in a hundred years}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - wait: {for: 5200w}
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: overtime
intent: {owner: finance, objective: Run out of time}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - wait: {signal: delivered}
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
on_error: {budget_exceeded: escalate}
escalation: {role: finance}
telemetry: {budget: {time: 3s}}
---
version: 1
workflow: expiring
intent: {owner: finance, objective: Pay if approved in time}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - id: paid
    effect: pay
    with: {order: "${order}", amount: 100}
    key: "pay:${order}"
    rollback: tool
    approval: {role: finance, expires: 65s}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: countersigned
intent: {owner: finance, objective: Pay with two approvals}
inputs: {order: {schema: {type: string}}}
capabilities: [pay]
steps:
  - id: paid
    effect: pay
    with: {order: "${order}", amount: 5000}
    key: "pay:${order}"
    rollback: tool
    approval: {role: legal, show: {order: "${order}"}}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: batch
intent: {owner: finance, objective: Pay each amount}
inputs: {order: {schema: {type: string}}, amounts: {schema: {type: array, items: {type: integer}}}}
capabilities: [pay]
steps:
  - id: paid
    for_each: "${amounts}"
    do:
      - {id: one, effect: pay, with: {order: "${order}", amount: "${item}"}, key: "pay:${order}:${item}", rollback: tool}
    collect: "${one}"
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: looping
intent: {owner: finance, objective: Loop and catch}
inputs: {order: {schema: {type: string}}}
capabilities: [price]
steps:
  - {id: turns, set: 0}
  - while: turns < 2
    max: 5
    do: [{id: next, writes: turns, set: "${turns + 1}"}]
  - try: [{id: cost, call: price, with: {order: "${order}"}}]
    catch: [{codes: [tool_error], then: [{end: "${error.code} after ${turns} turns"}]}]
  - end: priced
acceptance: {done: size(output) > 0}
---
version: 1
workflow: wiring
intent: {owner: finance, objective: Wire money}
inputs: {order: {schema: {type: string}}}
capabilities: [wire]
steps:
  - {id: paid, effect: wire, with: {order: "${order}"}, key: "wire:${order}", rollback: none, timeout: 2s}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: agent
intent: {owner: finance, objective: Describe an order}
inputs: {order: {schema: {type: string}}}
capabilities: [llm, price, pay]
steps:
  - {id: words, agent: {model: llm, prompt: Describe the order., tools: [price]}, with: {order: "${order}"}}
  - {id: paid, effect: pay, with: {order: "${order}", amount: 100}, key: "pay:${order}", rollback: tool}
  - end: "${words}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: thrifty
intent: {owner: finance, objective: Ask twice on a small budget}
inputs: {order: {schema: {type: string}}}
capabilities: [llm]
steps:
  - {id: first, agent: {model: llm, prompt: Describe the order.}, with: {order: "${order}"}}
  - {id: second, agent: {model: llm, prompt: Describe it again.}, with: {order: "${order}"}}
  - end: "${first}, ${second}"
acceptance: {done: size(output) > 0}
telemetry: {budget: {tokens: 1600}}
---
version: 1
workflow: large
intent: {owner: finance, objective: Read more than fits in a record}
inputs: {order: {schema: {type: string}}}
capabilities: [document]
steps:
  - {id: text, call: document, with: {length: 270000}}
  - end: "${size(text)} characters"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: shipping
intent: {owner: finance, objective: Ship at the default speed}
inputs: {order: {schema: {type: string}}}
capabilities: [ship]
steps:
  - id: shipped
    effect: ship
    with: {order: "${order}"}
    key: "ship:${order}"
    rollback: none
    approval: {role: finance, when: args.order.endsWith('approval')}
  - end: "${shipped}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: numbered
intent: {owner: finance, objective: Book an invoice}
inputs: {number: {schema: {type: number}}, held: {schema: {type: boolean, default: false}}}
capabilities: [book]
steps:
  - {id: title, set: "Invoice ${number}"}
  - if: held
    then: [{wait: {signal: delivered}}]
  - {id: booked, effect: book, with: {number: "${number}"}, key: "book:${number}", rollback: none}
  - end: "${title}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: notice
intent: {owner: finance, objective: Send an invoice's number}
inputs: {number: {schema: {type: number}}}
capabilities: [notify]
steps:
  - {id: sent, effect: notify, with: {text: "Invoice ${number}"}, key: "notify:${number}", rollback: none}
  - end: "${sent}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: claim
intent: {owner: finance, objective: Refund a claim within its limit}
inputs: {order: {schema: {type: string}}, amount: {schema: {type: string}}}
capabilities: [claim, refund]
steps:
  - {id: found, call: claim, with: {amount: "${amount}"}, checks: {within: self.amount <= self.limit}}
  - if: found.amount > found.limit
    then: [{fail: over the limit}]
  - id: paid
    effect: refund
    with: {amount: "${found.amount}"}
    key: "refund:${order}"
    rollback: none
    checks: {within: args.amount <= found.limit}
    approval: {role: finance, when: order.endsWith('approval')}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
---
version: 1
workflow: invalid
intent: {owner: finance, objective: Use a tool that does not exist}
inputs: {order: {schema: {type: string}}}
capabilities: [missing]
steps:
  - {id: paid, call: missing}
  - end: "${paid}"
acceptance: {done: size(output) > 0}
