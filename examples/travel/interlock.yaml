tools:
  - python: tools.py
principals:
  travel-bot: {roles: [travel]}
policy:
  - {name: travel, allow: [prices.quote, "*.book"], roles: [travel]}
