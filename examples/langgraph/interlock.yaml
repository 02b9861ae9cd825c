tools:
  - python: tools.py
policy:
  - {name: reading, allow: [invoices.read]}
