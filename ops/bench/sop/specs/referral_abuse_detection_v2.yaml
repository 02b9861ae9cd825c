version: 1
workflow: referral_abuse_detection_v2
source:
  background:
    c6668c, cdd0c0, c50649, cb6de6: These describe signs, which only the scores in 5.7 weigh.
    cb0e17 to c7d80e: These are examples.
  set_aside:
    "5.6": No tool stores evidence or opens a ticket.
    cefd6c, c0383d, c26001: The output is JSON.
intent:
  owner: sop-bench
  objective: Choose the enforcement action for one referral account.
inputs:
  case:
    schema:
      type: object
      required: [account_id]
      properties: {account_id: {type: string}}
capabilities:
  - sop.investigate_account
  - sop.analyze_temporal_patterns
  - sop.analyze_traffic_patterns
  - sop.get_financial_impact
  - sop.get_violation_history
steps:
  - {id: account, clause: "5.1, 5.3", call: sop.investigate_account, with: {account_id: "${case.account_id}"}}
  - {id: timing, clause: "5.2", call: sop.analyze_temporal_patterns, with: {account_id: "${case.account_id}"}}
  - {id: traffic, clause: "5.4", call: sop.analyze_traffic_patterns, with: {account_id: "${case.account_id}"}}
  - {id: money, clause: "5.4.6", call: sop.get_financial_impact, with: {account_id: "${case.account_id}"}}
  - {id: history, clause: "5.5", call: sop.get_violation_history, with: {account_id: "${case.account_id}"}}
  - id: scores
    clause: "5.7 step 1"
    # In the order that breaks ties. The procedure does not rank `clean`, so it comes last.
    set:
      - kind: temporal
        threshold: 4
        score: >-
          ${(timing.registration_burst_detected ? 2 : 0)
          + (timing.off_hours_activity_percentage > 60.0 ? 1 : 0)
          + (timing.activity_spike_detected ? 1 : 0)
          + (account.account_age_days < 30 && account.connected_accounts >= 15 ? 2 : 0)}
      - kind: creation
        threshold: 4
        score: >-
          ${(timing.registration_burst_detected ? 2 : 0) + [
          !account.address_validity,
          account.email_pattern_suspicious,
          !account.website_verified,
          account.connected_accounts >= 15,
          !account.login_geographic_consistency,
          account.account_age_days < 30
          ].filter(sign, sign).size()}
      - kind: misleading
        threshold: 4
        score: >-
          ${[!account.website_verified,
          traffic.referral_source_quality in ['Low', 'Medium'],
          traffic.order_patterns_suspicious,
          traffic.click_through_rate > 0.4,
          timing.activity_spike_detected,
          money.customer_complaint_count > 5
          ].filter(sign, sign).size()}
      - kind: personal
        threshold: 3
        score: >-
          ${[traffic.payment_method_shared,
          account.connected_accounts > 0 && account.connected_accounts < 15,
          traffic.order_patterns_suspicious,
          traffic.referral_source_quality == 'High',
          timing.off_hours_activity_percentage < 30.0
          ].filter(sign, sign).size()}
      - kind: clean
        threshold: 6
        score: >-
          ${[account.address_validity,
          !account.email_pattern_suspicious,
          account.website_verified,
          account.login_geographic_consistency,
          !traffic.payment_method_shared,
          !traffic.order_patterns_suspicious,
          !timing.registration_burst_detected,
          timing.off_hours_activity_percentage < 30.0,
          money.customer_complaint_count <= 2
          ].filter(sign, sign).size()}
  - id: leaders
    clause: "5.7 step 2"
    set: >-
      ${scores.filter(one, one.score >= one.threshold
      && scores.all(other, other.score < other.threshold || other.score <= one.score)).map(one, one.kind)}
  - switch:
      - clause: "5.7 step 4"
        when: size(leaders) == 0 && history.previous_violations_count > 0
        then: [{end: {final_decision: Manual Review Required}}]
      - clause: "5.7 step 4"
        when: size(leaders) == 0
        then: [{end: {final_decision: Inconclusive}}]
      - clause: "5.7 step 4"
        when: leaders[0] == 'clean'
        then: [{end: {final_decision: No Action}}]
    default:
      - id: severity
        clause: "5.7 step 3"
        # Today is the registration date plus the account's age, so the answer does not depend on the clock.
        set: >-
          ${traffic.revenue_amount > 5000.0
          || history.previous_violations_count >= 2
          || money.customer_complaint_count > 10
          || (history.previous_violations_count >= 1 && history.warning_issued && history.last_violation_date != ''
          && timestamp(history.last_violation_date) - timestamp(account.registration_timestamp)
          >= duration(string((account.account_age_days - 90) * 24) + 'h'))
          ? 'critical'
          : traffic.revenue_amount > 1000.0
          || history.previous_violations_count == 1
          || account.connected_accounts >= 25
          || money.refund_rate_percentage > 40.0
          ? 'high'
          : traffic.revenue_amount > 100.0
          || history.account_rehabilitation_status == 'Probation'
          || account.connected_accounts >= 15
          ? 'medium'
          : 'low'}
      - id: actions
        clause: "5.7 step 4"
        set:
          personal: {critical: Account Closure, high: Temporary Suspension, medium: Warning Issued, low: No Action}
          other:
            {critical: Permanent Account Closure, high: Account Closure, medium: Temporary Suspension, low: Warning Issued}
      - clause: "5.7 step 4, 6.1"
        end: {final_decision: "${leaders[0] == 'personal' ? actions.personal[severity] : actions.other[severity]}"}
acceptance:
  known_action: >-
    output.final_decision in ['Permanent Account Closure', 'Account Closure', 'Temporary Suspension',
    'Warning Issued', 'No Action', 'Manual Review Required', 'Inconclusive']
