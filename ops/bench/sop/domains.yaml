# Which columns of each domain's rows a workflow is given, which it is scored on, and which each tool returns.
# A tool finds its row by the domain's `key`, or by the argument in `by`. A type that ends in `?` is null when blank.
referral_abuse_detection_v2:
  key: account_id
  inputs: {account_id: string}
  scored: [final_decision]
  tools:
    investigate_account:
      returns:
        registration_timestamp: string
        account_age_days: integer
        address_validity: boolean
        email_pattern_suspicious: boolean
        website_verified: boolean
        connected_accounts: integer
        login_geographic_consistency: boolean
    analyze_traffic_patterns:
      returns:
        revenue_amount: number
        click_through_rate: number
        referral_source_quality: string
        payment_method_shared: boolean
        order_patterns_suspicious: boolean
    analyze_temporal_patterns:
      returns:
        registration_burst_detected: boolean
        off_hours_activity_percentage: number
        activity_spike_detected: boolean
    get_violation_history:
      returns:
        previous_violations_count: integer
        last_violation_date: string
        warning_issued: boolean
        account_rehabilitation_status: string
    get_financial_impact:
      returns: {refund_rate_percentage: number, customer_complaint_count: integer}

dangerous_goods:
  key: product_id
  inputs:
    product_id: string
    sds_label_text: string
    handling_and_storage_guidelines: string
    transportation_requirements: string
    disposal_guidelines: string
  scored: [hazard_class]
  tools:
    calculate_sds_label_score:
      returns:
        sds_label_score: integer?
    calculate_handling_score:
      returns:
        handling_score: integer?
    calculate_transportation_score:
      returns:
        transportation_score: integer?
    calculate_disposal_score:
      returns:
        disposal_score: integer?

customer_service:
  key: account_id
  inputs: {account_id: string, service_area_code: string, service_type: string, subscribed_bandwidth: string}
  scored: [final_resolution_status]
  tools:
    validateAccount:
      returns: {is_account_id_valid: boolean}
    getAuthenticationDetails:
      returns:
        authentication_history: {login_status: string, account_recovery_status: string}
    createSessionAndOpenTicket:
      effect: true
      returns: {session_token: string, ticket_id: string}
    checkAccountStatus:
      returns: {account_status: string, reason_for_account_status: string}
    checkPaymentStatus:
      returns: {overdue_payment_status: string}
    checkAccountSuspensionStatus:
      returns: {account_suspension_status: string}
    checkServiceAreaOutage:
      returns: {outage_detected: boolean, outage_id: string}
    performTechnicalDiagnostics:
      returns:
        service_metrics: &metrics {latency: number, jitter: number, bandwidth: number}
        root_causes: [string]
    executeTroubleshooting:
      effect: true
      returns: {service_metrics_post_troubleshooting: *metrics}
    createEscalation:
      effect: true
      by: session_token
      returns: {escalation_ticket_id: string, escalation_team: string}

video_annotation:
  key: video_id
  inputs: {video_id: string}
  scored: [final status]
  tools:
    validateVideoFormat:
      returns:
        video_path: string
        format: string
        resolution_width: integer
        resolution_height: integer
        frame_rate: number
        bit_depth: integer
        channel_count: integer
        scene_type: string
        lighting_conditions: string
        camera_position: string
    validateLidarData:
      returns:
        lidar_point_cloud_path: string
        time_offset: number
        object_distance: number
        camera_intrinsics_available: boolean
        lidar_transform_available: boolean
    performObjectDetection:
      returns:
        ground_truth_object: string
        predicted_object: string
        confidence_threshold_object_detection: number
        tracking_enabled: boolean
        object_detection_output_path: string
        output_format_object_detection: string
    executeSegmentation:
      returns:
        segmentation_type: string
        temporal_smoothing: boolean
        predicted_iou: number
        segmentation_output_path: string
        output_format_segmentation: string
    runAutomatedQC:
      returns: {temporal_consistency_score: number, spatial_accuracy_score: number}
    performHumanValidation:
      returns: {inter_annotator_score: number, min_reviewers: integer}

know_your_business:
  key: business_id
  inputs:
    business_id: string
    registration_number: string
    business_registration_state: string
    license_number: string
    ubo_list: [{name: string, id: string, ownership: number}]
    bank_account_number: string
    banking_institution: string
    bank_account_type: string
  scored: [escalation_status]
  tools:
    getBusinessProfile:
      returns:
        business_name: string
        business_website: string
        business_address: string
        business_email: string
        tax_id: string
    verifyBusinessRegistration:
      returns: {registration_status: string, date_of_entry: string, license_expiry_date: string}
    verifyUBO:
      returns: {shell_company_suspected: boolean, offshore_jurisdiction_flag: boolean}
    performSanctionsCheck:
      returns:
        sanction_check_status: &screening [{name: string, status: string}]
        pep_status: *screening
    verifyBankAccount:
      returns: {bank_verification_status: string}
    calculateRiskScore:
      returns: {risk_score: number}

patient_intake:
  key: patient_id
  inputs:
    patient_id: string
    insurance_provider: string
    policy_number: string
    group_number: string
    coverage_start_date: string
    insurance_type: string
    preferred_pharmacy_name: string
    preferred_pharmacy_address: string
    pharmacy_phone: string
    smoking_status: string
    alcohol_consumption: string
    exercise_frequency: string
    previous_surgeries: [string]
    chronic_conditions: [string]
  scored:
    - insurance_validation
    - prescription_insurance_validation
    - pharmacy_check
    - life_style_risk_level
    - overall_risk_level
    - user_registration
  tools:
    validateInsurance:
      returns: {insurance_validation: string}
    validatePrescriptionBenefits:
      returns: {prescription_insurance_validation: string}
    verifyPharmacy:
      returns: {pharmacy_check: string}
    calculateLifestyleRisk:
      returns: {life_style_risk_level: string}
    calculateOverallRisk:
      returns: {overall_risk_level: string}
    registerPatient:
      effect: true
      returns: {user_registration: string}
