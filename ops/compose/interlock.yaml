# The refund example's settings, for docker-compose.yml. Each container is given only its own password, in `logins`.
journal: nats://nats:4222
nats:
  logins: logins
  monitor: http://nats:8222
signing_key: signing/key.pem
tools:
  - python: tools.py
models:
  model.default: {name: "openai:local", base_url: "http://host.docker.internal:8080/v1", price: {input: 0.1, output: 0.4}}
throttle:
  - {capability: payments.refund, rate: 25/s}
principals:
  support-bot: {roles: [support]}
  finance-lead: {roles: [finance]}
  admin: {roles: [operator]}
policy:
  - name: support-work
    allow: ["mail.*", accounts.find, orders.get, refunds.policy, payments.refund, model.default]
    roles: [support]
  - name: large-refunds
    require_approval: [payments.refund]
    when: args.amount > 10000
    approvers: finance
    expires: 3d
