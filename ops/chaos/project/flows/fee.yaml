version: 1
workflow: fee
intent:
  owner: support-operations
  objective: Pay one fee for each tick of a schedule.
capabilities: [payments.other]
steps:
  - id: payment
    effect: payments.other
    with: {charge: "${run.id}", amount: 1}
    key: "fee:${run.id}"
    rollback: none
    timeout: 3s
    retry: {attempts: 20, backoff: 200ms}
    on_error: {effect_unknown: reconcile}
  - end: "${payment}"
acceptance:
  paid_in_full: output.amount == 1
escalation: {role: finance}
