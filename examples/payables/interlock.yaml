tools:
  - python: tools.py
models: # Any OpenAI-compatible server: llama.cpp, Ollama, vLLM.
  model.default: {name: "openai:local", base_url: "http://127.0.0.1:8080/v1", price: {input: 0, output: 0}}
workflows: [.]
principals:
  ap-bot: {roles: [payables]}
  treasurer: {roles: [finance]}
  controller: {roles: [finance]}
  cfo: {roles: [cfo]}
policy:
  - name: payables-work
    allow: ["mail.*", "erp.*", bank.pay, model.default]
    roles: [payables]
  - name: large-payments
    require_approval: [bank.pay]
    when: args.amount > 10000
    approvers: finance
    count: 2
    remind: 1d
    escalate: {after: 2d, role: cfo}
    expires: 14d
throttle:
  - {capability: bank.pay, rate: 5/s}
  - {capability: bank.pay, concurrency: 1, per: args.vendor}
schedules:
  # Last night's run may still be waiting for a due date, so runs overlap.
  nightly: {workflow: inbox, cron: "0 2 * * *", zone: Europe/Berlin, as: ap-bot, overlap: allow, catch_up: 12h}
