replicas: 3
workers: {lease: 2s}
nats: {logins: logins}
tools:
  - python: tools.py
workflows: [flows]
principals:
  support-bot: {roles: [support]}
  finance-lead: {roles: [finance]}
  finance-deputy: {roles: [finance]}
  admin: {roles: [operator]}
policy:
  - name: support-work
    allow: [orders.get, payments.refund, payments.other]
    roles: [support]
  - name: large-refunds
    require_approval: [payments.refund]
    when: args.amount > 10000 && args.amount <= 20000
    approvers: finance
  - name: very-large-refunds
    require_approval: [payments.refund]
    when: args.amount > 20000
    approvers: finance
    count: 2
throttle:
  - {capability: payments.refund, rate: 8/s}
  - {capability: payments.refund, concurrency: 1, per: args.vendor}
schedules:
  fee: {workflow: fee, cron: "*/3 * * * * *", as: support-bot, overlap: allow}
