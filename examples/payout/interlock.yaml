tools:
  - python: tools.py
principals:
  payables-bot: {roles: [payables]}
  treasurer: {roles: [treasury]}
  controller: {roles: [treasury]}
policy:
  - {name: payables, allow: [bank.transfer], roles: [payables]}
  - name: two-people
    require_approval: [bank.transfer]
    when: args.amount > 2500
    approvers: treasury
    count: 2
    expires: 2d
