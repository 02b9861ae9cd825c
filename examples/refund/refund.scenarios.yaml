defaults:
  inputs:
    ticket: {requester: customer-1, body: Please refund order o-1.}
  tools:
    mail.parse: {returns: {order_id: o-1}}
    accounts.find: {returns: {id: a-1, address: customer-1@example.com}}
    refunds.policy: {returns: {version: v1, window_days: 30, automatic_limit: 10000}}
    orders.get:
      returns: &order {id: o-1, account: a-1, charge: ch_1, total: 2500, age_days: 30, fraud_score: 0.1}
    payments.refund:
      preview: {charge: ch_1, amount: "${args.amount}", refundable: 50000}
      returns: {id: re_1, amount: "${args.amount}"}
scenarios:
  - name: a small refund is paid on the last day of the window
    expect:
      effects: [{step: payment, key: "refund:o-1", args: {charge: ch_1, amount: 2500}}, reply]
      output: {status: refunded, refund: re_1}
  - name: a day later it is declined
    tools:
      orders.get: {returns: {<<: *order, age_days: 31}}
    expect:
      effects: [refusal]
      output: {status: declined}
  - name: a suspicious order is not paid once finance rejects it
    tools:
      orders.get: {returns: {<<: *order, fraud_score: 0.9}}
    people: {payment: reject}
    expect: {error: approval_denied, effects: []}
  - name: someone else's order is refused
    tools:
      orders.get: {returns: {<<: *order, account: a-2}}
    expect: {error: verification_failed, effects: []}
