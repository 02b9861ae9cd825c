version: 1
workflow: match
intent:
  owner: accounts-payable
  objective: Check a supplier's amounts against our purchase order.
inputs:
  order: {schema: {type: string}}
  net: {schema: {type: string, format: decimal, exclusiveMinimum: 0}}
  total: {schema: {type: string, format: decimal}}
capabilities: [erp.order]
steps:
  - id: ours
    call: erp.order
    with: {order: "${order}"}
    checks:
      within_the_order: net <= self.net
      tax_is_right: total == net + round_decimal(net * self.tax_rate, 2)
  - end:   # Nothing here comes from the supplier's document, so a caller can act on all of it.
      id: ${ours.id}
      vendor: ${ours.vendor}
      due: ${ours.due}
      total: ${ours.net + round_decimal(ours.net * ours.tax_rate, 2)}
acceptance:
  covers_the_amount: total <= output.total
