replicas: 3
workers: {lease: 2s}
tools:
  - python: tools.py
principals:
  support-bot: {roles: [support]}
  finance-lead: {roles: [finance]}
policy:
  - name: support-work
    allow: [orders.get, payments.refund]
    roles: [support]
  - name: large-refunds
    require_approval: [payments.refund]
    when: args.amount > 10000
    approvers: finance
