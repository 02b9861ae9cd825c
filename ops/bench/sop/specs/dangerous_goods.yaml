version: 1
workflow: dangerous_goods
source:
  set_aside:
    c7fcc8, ce0e6b: No tool validates documents or holds the master list.
    c5ec4c, 6.2 to 6.4: No tool writes to the registry. The journal is the only record.
    "6.5": The output is JSON.
  answers:   # A reading, since the procedure has no owner to ask.
    cf88da: The classes are four equal bands, which meet at 8, 12 and 16.
intent:
  owner: sop-bench
  objective: Give one product its hazard class.
inputs:
  case:
    schema:
      type: object
      required:
        [product_id, sds_label_text, handling_and_storage_guidelines, transportation_requirements, disposal_guidelines]
      properties:
        product_id: {type: string}
        sds_label_text: {type: string}
        handling_and_storage_guidelines: {type: string}
        transportation_requirements: {type: string}
        disposal_guidelines: {type: string}
capabilities:
  - sop.calculate_sds_label_score
  - sop.calculate_handling_score
  - sop.calculate_transportation_score
  - sop.calculate_disposal_score
steps:
  - clause: "4.1, c6d78a, c76105"
    if: "!case.product_id.matches('^P_[0-9]{5}$')"
    then: [{end: {hazard_class: Unable to Decide, hazard_score: 0}}]
  - id: safety
    clause: "5.2"
    call: sop.calculate_sds_label_score
    with: {product_id: "${case.product_id}", sds_label_text: "${case.sds_label_text}"}
  - id: handling
    clause: "5.3"
    call: sop.calculate_handling_score
    with: {product_id: "${case.product_id}", handling_and_storage_guidelines: "${case.handling_and_storage_guidelines}"}
  - id: transport
    clause: "5.4"
    call: sop.calculate_transportation_score
    with: {product_id: "${case.product_id}", transportation_requirements: "${case.transportation_requirements}"}
  - id: disposal
    clause: "5.5"
    call: sop.calculate_disposal_score
    with: {product_id: "${case.product_id}", disposal_guidelines: "${case.disposal_guidelines}"}
  - id: present
    clause: "cd7746, cd7746-2, cd7746-3, c1bfd3, 5.6"
    set: >-
      ${[safety.sds_label_score, handling.handling_score, transport.transportation_score, disposal.disposal_score]
      .filter(score, score != null && score != 0)}
    checks:
      in_range: self.all(score, score >= 1 && score <= 5)
  - clause: "5.6"
    if: size(present) < 2
    then: [{end: {hazard_class: Unable to Decide, hazard_score: 0}}]
  - id: total
    clause: "5.6"
    set: "${sum(present) + (4 - size(present)) * math.greatest(present)}"
  # The procedure gives no cut-offs. Four equal bands over 4 to 20 meet at 8, 12 and 16, which could go either way.
  - clause: "5.7"
    if: total in [8, 12, 16]
    then:
      - id: ruling
        clause: "5.7"
        ask: {role: supervisor, question: "This score lies between two classes. Which applies?"}
        with: {hazard_score: "${total}"}
        schema: {type: string, enum: [A, B, C, D]}
      - end: {hazard_class: "Hazard Class ${ruling}", hazard_score: "${total}"}
  - clause: "5.7, 6.1"
    end:
      hazard_class: "Hazard Class ${total < 8 ? 'A' : total < 12 ? 'B' : total < 16 ? 'C' : 'D'}"
      hazard_score: "${total}"
acceptance:
  score_in_range: >-
    output.hazard_class == 'Unable to Decide' ? output.hazard_score == 0
    : output.hazard_score >= 4 && output.hazard_score <= 20
