version: 1
workflow: restock
intent: {owner: warehouse, objective: Top an item up to its target at most once a round.}
inputs:
  item: {schema: {type: string}}
  # The key below names the item and the round, so running a round again orders nothing more.
  round: {schema: {type: integer, default: 1}}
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
    key: "restock:${item}:${round}"
    rollback: none
    checks:
      sensible: args.quantity <= 1000
  - end: {ordered: "${order.quantity}"}
acceptance:
  never_negative: output.ordered >= 0
