tools:
  - python: tools.py
models: # Any OpenAI-compatible server whose model can call tools.
  model.default: {name: "openai:local", base_url: "http://127.0.0.1:8080/v1", price: {input: 0, output: 0}}
principals:
  pager: {roles: [automation]}
  on-call: {roles: [sre]}
policy:
  - {name: assistant-work, allow: ["ops.*", model.default], roles: [automation]}
