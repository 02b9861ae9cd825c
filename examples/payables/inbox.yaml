version: 1
workflow: inbox
intent:
  owner: accounts-payable
  objective: Handle each invoice that has come by mail.
capabilities: [mail.unread, mail.mark_read, model.default, erp.order, bank.pay]
steps:
  - {id: unread, call: mail.unread}
  - id: invoices
    for_each: ${unread}
    as: mail
    concurrency: 8
    do:
      - id: taken
        effect: mail.mark_read
        with: {mail: "${mail.id}"}
        key: "read:${mail.id}"
        rollback: tool
      - try:
          - {id: outcome, workflow: invoice, with: {document: "${mail.text}"}}
        catch:   # One bad invoice must not hold up the others.
          - then: [{id: refused, writes: outcome, set: {status: "${error.code}"}}]
    collect: {mail: "${mail.id}", status: "${outcome.status}"}
  - end: ${invoices}
acceptance:
  each_has_an_outcome: size(output) == size(unread)
escalation: {role: finance}
