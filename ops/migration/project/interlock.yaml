tools:
  - python: tools.py
principals:
  clerk: {}
  lead: {roles: [finance]}
policy:
  - {name: all, allow: ["*"]}
