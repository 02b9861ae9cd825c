version: 1
workflow: invoice
intent:
  owner: accounts-payable
  objective: Read an invoice's lines, and accept them only if they add up to the order.
inputs:
  text: {schema: {type: string}, untrusted: true}
  ordered: {schema: {type: integer}}
capabilities: [invoices.read]
steps:
  - id: reading
    call: invoices.read
    with: {text: "${text}"}
    checks:
      matches_the_order: self.total == ordered
    repairs: 1    # runs the whole graph again, so the graph must change nothing
    on_error: {verification_failed: escalate}
  - end: {lines: "${reading.amounts}"}
acceptance:
  adds_up: sum(output.lines) == ordered
