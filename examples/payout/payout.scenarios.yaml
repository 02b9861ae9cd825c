defaults:
  inputs:
    pay_through: "2027-01-31"
    invoices:
      - {id: i-1, payee: paper-mill, amount: "1000.00", due: "2027-01-31"}
      - {id: i-2, payee: landlord, amount: "10000.01", due: "2027-01-02"}
      - {id: i-3, payee: courier, amount: "70.10", due: "2026-12-20"}
      - {id: i-4, payee: courier, amount: "5.00", due: "2027-02-01"}
scenarios:
  - name: the small invoices are paid while the large one waits
    expect:
      tasks: ["payouts[1].pay"]
      effects: ["payouts[0].pay", "payouts[2].pay"]
  - name: one approver is not enough
    people: {pay: {approve: [treasurer]}}
    expect:
      tasks: ["payouts[1].pay"]
      effects: ["payouts[0].pay", "payouts[2].pay"]
  - name: approved by two people, it is paid too
    people: {pay: {approve: [treasurer, controller]}}
    expect:
      output: {paid: "11070.11", unpaid: [], not_due: [i-4]}
      effects:
        - payouts[0].pay
        - {step: "payouts[1].pay", key: "invoice:i-2", args: {payee: landlord, amount: "10000.01", due: "2027-01-02"}}
        - payouts[2].pay
  - name: a refusal by the bank and an approval that expires are reported
    tools:
      payouts[2].pay: {error: tool_error}
    people: {pay: expire}
    expect:
      output:
        paid: "1000.00"
        unpaid: [{invoice: i-2, why: approval_denied}, {invoice: i-3, why: tool_error}]
        not_due: [i-4]
  - name: a transfer that may have gone out is left to a person, not reported as unpaid
    inputs:
      invoices: [{id: i-1, payee: paper-mill, amount: "5.00", due: "2027-01-01"}]
    tools:
      bank.transfer: {error: effect_unknown}
    people:
      pay: {receipt: {reference: "invoice:i-1", payee: paper-mill, amount: "5.00", currency: EUR, due: "2027-01-01"}}
    expect:
      output: {paid: "5.00", unpaid: [], not_due: []}
