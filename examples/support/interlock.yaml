tools:
  - python: tools.py
models:
  model.default: {name: "openai:local", base_url: "http://127.0.0.1:8080/v1", max_tokens: 400}
principals:
  support-bot: {roles: [support]}
  lead: {roles: [support-lead]}
policy:
  - {name: support, allow: ["articles.*", model.default], roles: [support]}
  - {name: no-secrets-to-models, deny: ["model.*"], when: "classification in ['confidential', 'restricted']"}
