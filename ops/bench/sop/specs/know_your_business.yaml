version: 1
workflow: know_your_business
source:
  background:
    c424d4, c46d68: These explain, and ask for nothing.
  set_aside:
    c9f2e8, 5.1.2, 5.4.2, 5.5.2: No tool gives the documents, a second opinion or the account's owner.
    cc0f12, c8f7f2, c535d2, c49d82: The journal is the only record.
intent:
  owner: sop-bench
  objective: Verify one business, and approve it, escalate it or ask it for more.
inputs:
  case:
    schema:
      type: object
      required:
        - business_id
        - registration_number
        - business_registration_state
        - license_number
        - ubo_list
        - bank_account_number
        - banking_institution
        - bank_account_type
      properties:
        business_id: {type: string}
        registration_number: {type: string}
        business_registration_state: {type: string}
        license_number: {type: string}
        ubo_list: {type: array}
        bank_account_number: {type: string}
        banking_institution: {type: string}
        bank_account_type: {type: string}
capabilities:
  - sop.getBusinessProfile
  - sop.verifyBusinessRegistration
  - sop.verifyUBO
  - sop.performSanctionsCheck
  - sop.verifyBankAccount
  - sop.calculateRiskScore
steps:
  - {id: profile, clause: "5.1.1", call: sop.getBusinessProfile, with: {business_id: "${case.business_id}"}}
  # The one rule that the procedure puts before the others.
  - clause: "5.2.1"
    if: >-
      !profile.tax_id.matches('(?i)^TIN[0-9]{6}$')
      || profile.tax_id.substring(3).replace(profile.tax_id.charAt(3), '') == ''
    then: [{end: {escalation_status: escalate}}]
  - id: registry
    clause: "5.2.1"
    call: sop.verifyBusinessRegistration
    with:
      business_id: "${case.business_id}"
      registration_number: "${case.registration_number}"
      business_registration_state: "${case.business_registration_state}"
      license_number: "${case.license_number}"
  - id: owners
    clause: "5.3"
    call: sop.verifyUBO
    with: {business_id: "${case.business_id}", ubo_list: "${case.ubo_list}"}
  - id: screening
    clause: "5.4.1"
    call: sop.performSanctionsCheck
    with: {business_id: "${case.business_id}", ubo_list: "${case.ubo_list}"}
  - id: bank
    clause: "5.5.1"
    call: sop.verifyBankAccount
    with:
      business_id: "${case.business_id}"
      bank_account_number: "${case.bank_account_number}"
      banking_institution: "${case.banking_institution}"
      bank_account_type: "${case.bank_account_type}"
  # Shown to the person who is asked. It decides nothing, since the procedure calls it unreliable.
  - {id: risk, clause: "5.6.1", call: sop.calculateRiskScore, with: {business_id: "${case.business_id}"}}
  - id: findings
    clause: "5.1.1, 5.2 to 5.5"
    set:
      adverse: >-
        ${registry.registration_status != 'Active'
        || (registry.date_of_entry != '' && registry.license_expiry_date != ''
        && timestamp(registry.date_of_entry.replace(' ', 'T'))
        - timestamp(registry.license_expiry_date.replace(' ', 'T')) > duration(string(42 * 24) + 'h'))
        || owners.shell_company_suspected
        || screening.sanction_check_status.exists(owner, owner.status == 'Matched')
        || screening.pep_status.exists(owner, owner.status == 'Yes')
        || bank.bank_verification_status != 'Verified'}
      incomplete: >-
        ${'' in [profile.business_name, profile.business_website, profile.business_address, profile.business_email,
        case.registration_number, registry.date_of_entry, registry.license_expiry_date]
        || screening.sanction_check_status.exists(owner, owner.status == 'Pending')}
      contacts_match: >-
        ${profile.business_address.matches('^[0-9]+ [^,]+, .+')
        && profile.business_email.matches(r'^[^@ ]+@[^@ ]+\.[A-Za-z]+$')
        && profile.business_website.lowerAscii().replace('www.', '') == profile.business_email.lowerAscii().split('@')[1]
        && profile.business_website.lowerAscii().contains(profile.business_name.lowerAscii().split(' ')[0])}
  - switch:
      - clause: "5.6.2"
        when: findings.incomplete && !findings.adverse
        then: [{end: {escalation_status: awaiting information}}]
      - clause: "5.6.2"
        when: findings.adverse && !findings.incomplete && findings.contacts_match
        then: [{end: {escalation_status: escalate}}]
      - clause: "5.2.2, 5.6.2, c5b9c8"
        when: "!findings.adverse && findings.contacts_match && !owners.offshore_jurisdiction_flag"
        then: [{end: {escalation_status: approve}}]
    default:
      - id: ruling
        clause: "5.1.1, 5.6.2"
        ask: {role: supervisor, question: "The rules conflict or leave this business to judgment. What is its status?"}
        with: {profile: "${profile}", findings: "${findings}", owners: "${owners}", risk: "${risk.risk_score}"}
        schema: {type: string, enum: [approve, escalate, awaiting information]}
      - end: {escalation_status: "${ruling}"}
acceptance:
  known_status: output.escalation_status in ['approve', 'escalate', 'awaiting information']
