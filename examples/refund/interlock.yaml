tools:
  - python: tools.py
models: # For assisted.yaml. Any OpenAI-compatible server: llama.cpp, Ollama, vLLM.
  model.default: {name: "openai:local", base_url: "http://127.0.0.1:8080/v1", price: {input: 0, output: 0}}
principals:
  support-bot: {roles: [support]}
  finance-lead: {roles: [finance]}
policy:
  - name: support-work
    allow: ["mail.*", accounts.find, orders.get, refunds.policy, payments.refund, model.default]
    roles: [support]
  - name: large-refunds
    require_approval: [payments.refund]
    when: args.amount > 10000
    approvers: finance
    expires: 3d
