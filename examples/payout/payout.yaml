version: 1
workflow: payout
intent:
  owner: accounts-payable
  objective: Pay each invoice of a batch at most once, and report those that could not be paid.
inputs:
  invoices:
    schema:
      type: array
      items:
        type: object
        required: [id, payee, amount]
        properties: {id: {type: string}, payee: {type: string}, amount: {type: integer, minimum: 1}}
    source: ledger-export
    classification: confidential
capabilities:
  - {name: bank.transfer, scope: args.amount <= 5000000}
steps:
  - id: payouts
    for_each: "${invoices}"
    as: invoice
    max: 10000
    concurrency: 8
    do:
      - try:
          - id: pay
            effect: bank.transfer
            with: {payee: "${invoice.payee}", amount: "${invoice.amount}"}
            key: "invoice:${invoice.id}"
            rollback: none
            approval: {when: args.amount > 100000, role: treasury, show: "${invoice}", expires: 2d}
            confirm:
              paid_in_full: self.amount == args.amount
          - id: paid
            writes: outcome
            set: {invoice: "${invoice.id}", paid: "${pay.amount}", problem: ""}
        catch:
          # One refusal does not hold up the rest of the batch.
          - codes: [tool_error, approval_denied, policy_denied]
            then:
              - id: unpaid
                writes: outcome
                set: {invoice: "${invoice.id}", paid: 0, problem: "${error.code}"}
    collect: "${outcome}"
  - end:
      paid: "${sum(payouts.map(each, each.paid))}"
      unpaid: "${payouts.filter(each, each.problem != '').map(each, {'invoice': each.invoice, 'why': each.problem})}"
acceptance:
  every_invoice_accounted_for: size(payouts) == size(invoices)
escalation: {role: treasury}
