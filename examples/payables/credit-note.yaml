version: 1
workflow: credit-note
intent:
  owner: accounts-payable
  objective: Book a supplier's credit note against its order.
inputs:
  number: {schema: {type: string}}
  order: {schema: {type: string}}
  net: {schema: {type: string, format: decimal}}
  total: {schema: {type: string, format: decimal}}
capabilities: [erp.order, erp.credit]
steps:
  - id: matched
    workflow: match
    with: {order: "${order}", net: "${net}", total: "${total}"}
  - id: credit
    effect: erp.credit
    with: {vendor: "${matched.vendor}", amount: "${total}"}
    key: "credit:${matched.id}:${number}"
    rollback: none
    checks:
      within_the_order: args.amount <= matched.total
  - end: {credited: "${credit.amount}"}
acceptance:
  as_the_note_says: output.credited == total
