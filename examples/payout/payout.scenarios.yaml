defaults:
  inputs:
    invoices:
      - {id: i-1, payee: paper-mill, amount: 100000}
      - {id: i-2, payee: landlord, amount: 100001}
      - {id: i-3, payee: courier, amount: 7000}
scenarios:
  - name: the small invoices are paid while the large one waits
    expect:
      tasks: ["payouts[1].pay"]
      effects: ["payouts[0].pay", "payouts[2].pay"]
  - name: approved, it is paid too
    people: {pay: approve}
    expect:
      output: {paid: 207001, unpaid: []}
      effects:
        - payouts[0].pay
        - {step: "payouts[1].pay", key: "invoice:i-2", args: {payee: landlord, amount: 100001}}
        - payouts[2].pay
  - name: a refusal by the bank and an approval that expires are reported
    tools:
      payouts[2].pay: {error: tool_error}
    people: {pay: expire}
    expect:
      output:
        paid: 100000
        unpaid: [{invoice: i-2, why: approval_denied}, {invoice: i-3, why: tool_error}]
  - name: a transfer that may have gone out is left to a person, not reported as unpaid
    inputs:
      invoices: [{id: i-1, payee: paper-mill, amount: 500}]
    tools:
      bank.transfer: {error: effect_unknown}
    people:
      pay: {receipt: {reference: "invoice:i-1", payee: paper-mill, amount: 500}}
    expect:
      output: {paid: 500, unpaid: []}
