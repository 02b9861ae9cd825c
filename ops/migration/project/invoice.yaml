version: 1
workflow: invoice
intent: {owner: payables, objective: Pay a deposit and then the rest.}
inputs:
  invoice: {schema: {type: string}}
  pause: {schema: {type: string}}
capabilities: [price, pay]
steps:
  - {id: priced, call: price, with: {invoice: "${invoice}"}}
  - {id: deposit, effect: pay, with: {invoice: "${invoice}", part: deposit}, key: "deposit:${invoice}", rollback: none}
  - switch:
      - {when: pause == 'task', then: [{id: said, ask: {role: finance, question: Pay the rest?}}]}
      - {when: pause == 'signal', then: [{wait: {signal: delivered}}]}
      - {when: pause == 'timer', then: [{wait: {for: TIMER}}]}
    default: []
  - {id: rest, effect: pay, with: {invoice: "${invoice}", part: rest}, key: "rest:${invoice}", rollback: none}
  - end: "${rest}"
acceptance:
  paid: output == 'pay ' + invoice + ' rest'
