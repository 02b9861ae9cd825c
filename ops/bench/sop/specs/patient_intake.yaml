version: 1
workflow: patient_intake
source:
  by_tool:
    c6094d to cab102: sop.calculateLifestyleRisk
    c59c86 to c14ff7, c0a6f8, 6.2: sop.registerPatient
  set_aside:
    c49d82: The journal is the only record.
intent:
  owner: sop-bench
  objective: Check one new patient's cover, risk and pharmacy, and submit the registration.
inputs:
  case:
    schema:
      type: object
      required:
        - patient_id
        - insurance_provider
        - policy_number
        - group_number
        - coverage_start_date
        - insurance_type
        - preferred_pharmacy_name
        - preferred_pharmacy_address
        - pharmacy_phone
        - smoking_status
        - alcohol_consumption
        - exercise_frequency
        - previous_surgeries
        - chronic_conditions
      properties:
        patient_id: {type: string}
        insurance_provider: {type: string}
        policy_number: {type: string}
        group_number: {type: string}
        coverage_start_date: {type: string}
        insurance_type: {type: string}
        preferred_pharmacy_name: {type: string}
        preferred_pharmacy_address: {type: string}
        pharmacy_phone: {type: string}
        smoking_status: {type: string}
        alcohol_consumption: {type: string}
        exercise_frequency: {type: string}
        previous_surgeries: {type: array, items: {type: string}}
        chronic_conditions: {type: array, items: {type: string}}
capabilities:
  - sop.validateInsurance
  - sop.validatePrescriptionBenefits
  - sop.verifyPharmacy
  - sop.calculateLifestyleRisk
  - sop.calculateOverallRisk
  - {name: sop.registerPatient, scope: "args.patient_id != ''"}
steps:
  - id: insurance
    clause: "5.1.1"
    call: sop.validateInsurance
    with:
      patient_id: "${case.patient_id}"
      insurance_provider: "${case.insurance_provider}"
      policy_number: "${case.policy_number}"
      group_number: "${case.group_number}"
      coverage_start_date: "${case.coverage_start_date}"
      insurance_type: "${case.insurance_type}"
  - id: prescriptions
    clause: "5.1.2"
    call: sop.validatePrescriptionBenefits
    with:
      patient_id: "${case.patient_id}"
      insurance_provider: "${case.insurance_provider}"
      policy_number: "${case.policy_number}"
  - id: lifestyle
    clause: "5.2.1"
    call: sop.calculateLifestyleRisk
    with:
      patient_id: "${case.patient_id}"
      smoking_status: "${case.smoking_status}"
      alcohol_consumption: "${case.alcohol_consumption}"
      exercise_frequency: "${case.exercise_frequency}"
  - id: clinical
    clause: "5.2.2"
    call: sop.calculateOverallRisk
    with:
      patient_id: "${case.patient_id}"
      previous_surgeries: "${case.previous_surgeries}"
      chronic_conditions: "${case.chronic_conditions}"
      life_style_risk_level: "${lifestyle.life_style_risk_level}"
  - id: pharmacy
    clause: "5.3.2"
    call: sop.verifyPharmacy
    with:
      patient_id: "${case.patient_id}"
      preferred_pharmacy_name: "${case.preferred_pharmacy_name}"
      preferred_pharmacy_address: "${case.preferred_pharmacy_address}"
      pharmacy_phone: "${case.pharmacy_phone}"
  # The tool accepts or refuses the patient, so it is called whatever the checks found.
  - id: registration
    clause: "5.3.1"
    effect: sop.registerPatient
    with:
      patient_id: "${case.patient_id}"
      insurance_validation: "${insurance.insurance_validation}"
      prescription_insurance_validation: "${prescriptions.prescription_insurance_validation}"
      life_style_risk_level: "${lifestyle.life_style_risk_level}"
      overall_risk_level: "${clinical.overall_risk_level}"
      pharmacy_check: "${pharmacy.pharmacy_check}"
    key: "register:${case.patient_id}"
    rollback: none
  - clause: "6.1"
    end:
      insurance_validation: "${insurance.insurance_validation}"
      prescription_insurance_validation: "${prescriptions.prescription_insurance_validation}"
      life_style_risk_level: "${lifestyle.life_style_risk_level}"
      overall_risk_level: "${clinical.overall_risk_level}"
      pharmacy_check: "${pharmacy.pharmacy_check}"
      user_registration: "${registration.user_registration}"
acceptance:
  registration_reported: output.user_registration != ''
