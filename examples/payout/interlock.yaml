tools:
  - python: tools.py
principals:
  payables-bot: {roles: [payables]}
  treasurer: {roles: [treasury]}
policy:
  - {name: payables, allow: [bank.transfer], roles: [payables]}
