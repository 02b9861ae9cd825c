version: 1
workflow: customer_service
source:
  by_tool:
    c4bb54, c4f3ea: sop.performTechnicalDiagnostics
    c6c5fc, cedfb7: sop.createEscalation
  set_aside:
    ca4103, c77cba, c1b3b1, c0528d: No tool assigns a case or writes to a ticket.
    ca37c4, ce3982, 6: The output has the final status, and no summary.
intent:
  owner: sop-bench
  objective: Diagnose one reported service fault and give the case its final status.
inputs:
  case:
    schema:
      type: object
      required: [account_id, service_area_code, service_type, subscribed_bandwidth]
      properties:
        account_id: {type: string}
        service_area_code: {type: string}
        service_type: {type: string}
        subscribed_bandwidth: {type: string}
capabilities:
  - sop.validateAccount
  - sop.getAuthenticationDetails
  - {name: sop.createSessionAndOpenTicket, scope: args.is_account_id_valid && args.is_authenticated}
  - sop.checkAccountStatus
  - sop.checkPaymentStatus
  - sop.checkAccountSuspensionStatus
  - sop.checkServiceAreaOutage
  - sop.performTechnicalDiagnostics
  - {name: sop.executeTroubleshooting, scope: "args.session_token != ''"}
  - {name: sop.createEscalation, scope: args.escalation_required}
steps:
  - {id: identity, clause: "4, 5.1", call: sop.validateAccount, with: {account_id: "${case.account_id}"}}
  - clause: "5.1"
    if: "!identity.is_account_id_valid"
    then: [{end: {final_resolution_status: FAILED}}]
  - id: logins
    clause: "5.1"
    call: sop.getAuthenticationDetails
    with: {account_id: "${case.account_id}", is_account_id_valid: true}
  - clause: "5.1"
    if: >-
      logins.authentication_history.login_status != 'SUCCESS'
      && logins.authentication_history.account_recovery_status != 'SUCCESS'
    then: [{end: {final_resolution_status: FAILED}}]
  - id: session
    clause: "5.1"
    effect: sop.createSessionAndOpenTicket
    with: {account_id: "${case.account_id}", is_account_id_valid: true, is_authenticated: true}
    key: "ticket:${run.id}"
    rollback: none
  - id: account
    clause: "5.2"
    call: sop.checkAccountStatus
    with: {account_id: "${case.account_id}", session_token: "${session.session_token}"}
  # No status is named for an ineligible account. FAILED is the only one that closes a case unresolved.
  - clause: "5.2"
    if: >-
      account.account_status == 'TERMINATED'
      || (account.account_status == 'SUSPENDED' && !account.reason_for_account_status.matches('(?i)payment'))
    then: [{end: {final_resolution_status: FAILED}}]
  - clause: "5.2"
    if: account.account_status == 'SUSPENDED'
    then:
      - id: payment
        call: sop.checkPaymentStatus
        with: {account_id: "${case.account_id}", session_token: "${session.session_token}"}
      - id: suspension
        call: sop.checkAccountSuspensionStatus
        with: {account_id: "${case.account_id}", session_token: "${session.session_token}"}
        after: [payment]
      - clause: "5.2, 5.7"
        if: suspension.account_suspension_status != 'ACTIVE'
        then: [{end: {final_resolution_status: PENDING_ACTION, payment: "${payment.overdue_payment_status}"}}]
  - id: area
    clause: "5.3"
    call: sop.checkServiceAreaOutage
    with:
      account_id: "${case.account_id}"
      session_token: "${session.session_token}"
      service_area_code: "${case.service_area_code}"
  - clause: "5.3, 5.7"
    if: area.outage_detected
    then: [{end: {final_resolution_status: PENDING_ACTION, outage: "${area.outage_id}"}}]
  - id: diagnosis
    clause: "5.4"
    call: sop.performTechnicalDiagnostics
    with:
      account_id: "${case.account_id}"
      session_token: "${session.session_token}"
      service_type: "${case.service_type}"
      subscribed_bandwidth: "${case.subscribed_bandwidth}"
  - id: repair
    clause: "5.5"
    effect: sop.executeTroubleshooting
    with:
      account_id: "${case.account_id}"
      session_token: "${session.session_token}"
      root_causes: "${diagnosis.root_causes}"
    key: "repair:${run.id}"
    rollback: none
  - id: metrics
    clause: "5.4, 5.5"
    set:
      - healthy: "${repair.service_metrics_post_troubleshooting.latency <= 100.0}"
        better: "${repair.service_metrics_post_troubleshooting.latency < diagnosis.service_metrics.latency}"
      - healthy: "${repair.service_metrics_post_troubleshooting.jitter <= 30.0}"
        better: "${repair.service_metrics_post_troubleshooting.jitter < diagnosis.service_metrics.jitter}"
      - healthy: >-
          ${repair.service_metrics_post_troubleshooting.bandwidth >= double(case.subscribed_bandwidth.split(' ')[0])}
        better: "${repair.service_metrics_post_troubleshooting.bandwidth > diagnosis.service_metrics.bandwidth}"
  - clause: "5.5"
    if: metrics.all(metric, metric.healthy)
    then: [{end: {final_resolution_status: RESOLVED}}]
  # Better, but still out of bounds: the procedure does not say how much better is enough.
  - clause: "5.5"
    if: metrics.exists(metric, !metric.healthy && metric.better)
    then:
      - id: fixed
        clause: "5.5"
        ask: {role: supervisor, question: "The line is better but still out of bounds. Is that enough to close the case?"}
        with:
          before: "${diagnosis.service_metrics}"
          after: "${repair.service_metrics_post_troubleshooting}"
          plan: "${case.subscribed_bandwidth}"
        schema: {type: boolean}
      - if: fixed
        then: [{end: {final_resolution_status: RESOLVED}}]
  - id: handover
    clause: "5.6"
    effect: sop.createEscalation
    with:
      session_token: "${session.session_token}"
      ticket_id: "${session.ticket_id}"
      metrics_improved_post_troubleshooting: false
      escalation_required: true
    key: "handover:${run.id}"
    rollback: none
  - clause: "5.7"
    end: {final_resolution_status: ESCALATED, team: "${handover.escalation_team}"}
acceptance:
  known_status: output.final_resolution_status in ['RESOLVED', 'PENDING_ACTION', 'ESCALATED', 'FAILED']
