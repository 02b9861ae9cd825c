version: 1
workflow: invoice
intent:
  owner: accounts-payable
  objective: Pay one supplier invoice once, when it is due.
inputs:
  document: {schema: {type: string}, untrusted: true}
capabilities: [model.default, erp.order, bank.pay]
steps:
  - id: bill
    agent: {model: model.default, prompt: Copy these fields from the invoice.}
    with: {document: "${document}"}
    schema:
      type: object
      required: [number, order, net, total]
      properties:
        number: {type: string, pattern: "^[A-Za-z0-9/-]{1,35}$"}
        order: {type: string}
        net: {type: string, format: decimal}
        total: {type: string, format: decimal}
    checks:
      copied: document.contains(self.number) && document.contains(self.order)
    labels: {invoice: "${self.number}"}
  - id: order
    workflow: match
    with: {order: "${bill.order}", net: "${bill.net}", total: "${bill.total}"}
    checks:
      billed_in_full: bill.total == self.total
    labels: {vendor: "${self.vendor}"}
  - try:
      - wait: {until: "${order.due}"}
      - id: payment
        effect: bank.pay
        with: {vendor: "${order.vendor}", amount: "${order.total}", invoice: "${bill.number}", run: "${run.id}"}
        allow_untrusted: [invoice]   # The supplier's own reference. The payee and the amount come from the order.
        key: "order:${order.id}"
        rollback: tool
        timeout: 5s
        approval:                    # Who approves what is the operator's rule, in interlock.yaml.
          title: "Pay ${args.amount} to ${args.vendor} for invoice ${args.invoice}"
          amend: {amount: self > 0 && self <= args.amount}
    interrupt: {signal: cancel, about: "${bill.number}"}
    catch:
      - {codes: [interrupted], then: [{end: {status: cancelled}}]}
      - {codes: [approval_denied], then: [{end: {status: "${error.reason}"}}]}
      - {codes: [effect_conflict], then: [{end: {status: duplicate}}]}   # Another run has paid this order.
  - id: news
    wait: {signal: [confirmed, cancel], about: "${bill.number}"}
    timeout: 2d
    on_error: {budget_exceeded: escalate}
  - if: news.name == 'cancel'
    then:
      - undo: [payment]
      - end: {status: recalled}
  - end: {status: paid, amount: "${payment.amount}"}
acceptance:
  no_more_than_billed: output.status != 'paid' || output.amount <= bill.total
escalation: {role: finance}
