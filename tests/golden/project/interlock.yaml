journal: journal.db
master_key_env: GOLDEN_MASTER_KEY
workers: {lease: 3s}
tools: [{python: tools.py}]
models:
  # The port is filled in when the project is copied.
  llm: {name: "openai:local", base_url: "http://127.0.0.1:PORT", price: {input: 1, output: 1}, max_tokens: 1000}
principals:
  clerk: {}
  lead: {roles: [finance]}
  counsel: {roles: [legal]}
  admin: {roles: [operator]}
policy:
  - {name: all, allow: ["*"]}
  - {name: large, require_approval: [pay], when: args.amount >= 1000, approvers: [finance]}
