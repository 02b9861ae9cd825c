tools:
  - python: tools.py
principals: # Commands act as the first, unless you pass --as.
  clerk: {roles: [warehouse]}
  manager: {roles: [purchasing]}
policy: # Nothing is allowed unless a rule says so.
  - name: warehouse-work
    allow: [stock.get, orders.place]
    roles: [warehouse]
  - name: large-orders # Run it for "nuts" to see an approval.
    require_approval: [orders.place]
    when: args.quantity > 100
    approvers: purchasing
