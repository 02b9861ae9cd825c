version: 1
workflow: restock
intent:
  owner: warehouse
  objective: Top an item up to its target, and order it at most once.
inputs:
  item: {schema: {type: string}}
capabilities: [stock.get, orders.place]
steps:
  - id: stock
    call: stock.get
    with: {item: "${item}"}
  - if: stock.count >= stock.target
    then:
      - end: {ordered: 0}
  - id: order
    effect: orders.place
    with: {item: "${item}", quantity: "${stock.target - stock.count}"}
    key: "restock:${run.id}"
    rollback: none
    checks:
      sensible: args.quantity <= 1000
  - end: {ordered: "${order.quantity}"}
acceptance:
  never_negative: output.ordered >= 0
