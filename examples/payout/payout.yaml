version: 1
workflow: payout
intent:
  owner: accounts-payable
  objective: Pay each invoice that is due at most once, and report those that could not be paid.
inputs:
  pay_through:
    schema: {type: string, format: date}
  invoices:
    schema:
      type: array
      items:
        type: object
        required: [id, payee, amount, due]
        properties:
          id: {type: string}
          payee: {type: string}
          amount: {type: string, format: decimal}
          due: {type: string, format: date}
    source: ledger-export
    classification: confidential
capabilities:
  - {name: bank.transfer, scope: args.amount > 0 && args.amount <= 50000}
steps:
  - id: payouts
    for_each: "${invoices.filter(each, each.due <= pay_through)}"
    as: invoice
    max: 10000
    concurrency: 8
    do:
      - try:
          - id: pay
            effect: bank.transfer
            with: {payee: "${invoice.payee}", amount: "${invoice.amount}", due: "${invoice.due}"}
            key: "invoice:${invoice.id}"
            rollback: none
            # Past 2,500, policy asks for a second person.
            approval: {when: args.amount > 1000, role: treasury, show: "${invoice}", expires: 2d}
            confirm:
              paid_in_full: self.amount == args.amount
          - id: paid
            writes: outcome
            set: {invoice: "${invoice.id}", cents: "${to_minor(pay.amount, 2)}", problem: ""}
        catch:
          # One refusal does not hold up the rest of the batch.
          - codes: [tool_error, approval_denied, policy_denied]
            then:
              - id: unpaid
                writes: outcome
                set: {invoice: "${invoice.id}", cents: 0, problem: "${error.code}"}
    collect: "${outcome}"
  - end:
      paid: "${from_minor(sum(payouts.map(each, each.cents)), 2)}"
      unpaid: "${payouts.filter(each, each.problem != '').map(each, {'invoice': each.invoice, 'why': each.problem})}"
      not_due: "${invoices.filter(each, each.due > pay_through).map(each, each.id)}"
acceptance:
  every_invoice_accounted_for: size(payouts) + size(output.not_due) == size(invoices)
escalation: {role: treasury}
