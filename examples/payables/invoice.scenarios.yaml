defaults:
  now: 2026-03-01
  inputs: {document: "Invoice 4711 for your order PO-1."}
  tools:
    bill: {returns: {number: "4711", order: PO-1, net: "420.10", total: "499.92"}}
    erp.order: {returns: {id: PO-1, vendor: paper-mill, net: "420.10", tax_rate: "0.19", due: "2026-03-31"}}
  signals: {confirmed: [null]}
scenarios:
  - name: a small invoice is paid on its due date
    expect:
      effects: [{step: payment, args: {vendor: paper-mill, amount: "499.92", invoice: "4711", run: dry-run}}]
      labels: {invoice: "4711", vendor: paper-mill}
      now: 2026-03-31
  - name: wrong tax pays nothing
    tools:
      bill: {returns: {number: "4711", order: PO-1, net: "420.10", total: "499.91"}}
    expect: {error: verification_failed, effects: []}
  - name: a large invoice takes two people, even once it is lowered
    tools: &large
      bill: {returns: {number: "4711", order: PO-1, net: "12000.00", total: "14280.00"}}
      erp.order: {returns: {id: PO-1, vendor: steelworks, net: "12000.00", tax_rate: "0.19", due: "2026-03-31"}}
    people: {payment: [{amend: {amount: "9000.00"}, by: treasurer}, {approve: [treasurer, controller]}]}
    expect: {output: {status: paid, amount: "9000.00"}}
  - name: one approval is not enough
    tools: *large
    people: {payment: {approve: treasurer}}
    expect: {tasks: [payment], effects: []}
  - name: after two days the cfo can be the second approver
    tools: *large
    people: {payment: {approve: [treasurer, cfo]}}
    expect: {output: {status: paid, amount: "14280.00"}, now: 2026-04-02}
  - name: nobody decides
    tools: *large
    people: {payment: expire}
    expect: {output: {status: expired}, effects: []}
  - name: a cancellation beats the second approver
    tools: *large
    people: {payment: {approve: treasurer}}
    interrupts: {payment: {signal: cancel}}
    expect: {output: {status: cancelled}, effects: []}
  - name: a cancellation that comes while the payment is sent recalls it
    interrupts: {payment: {signal: cancel, late: true}}
    signals: {confirmed: []}
    expect: {output: {status: recalled}, effects: [payment, payment~undo]}
  - name: a payment that the bank never confirms goes to a person
    signals: {confirmed: []}
    expect: {tasks: [news], effects: [payment]}
  - name: another run has paid the order
    tools:
      payment: {error: effect_conflict}
    expect: {output: {status: duplicate}, effects: []}
