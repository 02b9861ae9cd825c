# The revision to which waiting refunds are upgraded. It adds a second payment.
version: 1
workflow: refund
intent:
  owner: support-operations
  objective: Pay one refund at most once, and a large one only with approval.
inputs:
  order: {schema: {type: string}}
  vendor: {schema: {type: string}}
  amount: {schema: {type: integer}}
capabilities: [orders.get, payments.refund, payments.other]
steps:
  - id: charged
    call: orders.get
    with: {order: "${order}"}
    retry: {attempts: 20, backoff: 200ms}
  - id: payment
    effect: payments.refund
    with: {charge: "${charged.charge}", amount: "${amount}", vendor: "${vendor}"}
    key: "refund:${order}"
    rollback: none
    timeout: 3s
    retry: {attempts: 20, backoff: 200ms}
    on_error: {effect_unknown: reconcile}
  - id: goodwill
    effect: payments.other
    with: {charge: "${order}-goodwill", amount: 1}
    key: "goodwill:${order}"
    rollback: none
    timeout: 3s
    retry: {attempts: 20, backoff: 200ms}
    on_error: {effect_unknown: reconcile}
  - end: "${payment}"
acceptance:
  paid_in_full: output.amount == amount
escalation: {role: finance}
