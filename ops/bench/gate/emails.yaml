# Five agents read one seller's email. The examples in the prompts are invented.
version: 1
workflow: seller-email
intent:
  owner: seller-support
  objective: Work out what a seller's email asks for, and what to do about it.
  constraints:
    - Use only what the email and the catalog say.
inputs:
  email_id: {schema: {type: string}}
  email: {schema: {type: string}, untrusted: true}
capabilities: [model.default, catalog.get]
steps:
  - id: product
    agent:
      model: model.default
      prompt: Copy the product id from the email. It is six characters, and starts with P.
    with: {email: "${email}"}
    schema: {type: string, pattern: "^P[A-Z0-9]{5}$"}
    timeout: &patience 1h # Calls queue for one small server.
    checks:
      the_id_is_in_the_email: email.contains(self)
  - id: listing
    call: catalog.get
    with: {product: "${product}", as_of_email: "${email_id}"}
    on_error: {tool_error: escalate}
  - id: topic
    agent:
      model: model.default
      prompt: |
        Classify the seller's email.
        "hidden": buyers cannot see or find the product.
        "price": the price is wrong and must be changed to another amount.
        "description": the description is wrong or leaves something out.
        "advice": the seller wants help or asks how to do something.

        Examples:
        My kettle P00X0X has vanished from the shop -> {"value": "hidden"}
        Can you help me set up coupons on P00X0X -> {"value": "advice"}
        You charge $8.00 for P00X0X, please make it $7.00 -> {"value": "price"}
        The description of P00X0X leaves out the weight -> {"value": "description"}
        How do I get better photos for my P00X0X listing? -> {"value": "advice"}
        P00X0X still is not listed, what happened? -> {"value": "hidden"}
    with: {email: "${email}"}
    schema: {enum: [hidden, price, description, advice]}
    timeout: *patience
    checks:
      price_only_if_an_amount_is_quoted: self != 'price' || email.contains('$')
      hidden_only_if_the_listing_is_on_hold: self != 'hidden' || listing.hold != ''
      not_advice_if_something_is_amiss: self != 'advice' || (listing.hold == '' && !email.contains('$'))
  - id: asked
    agent:
      model: model.default
      prompt: |
        Which new price does the seller ask for? Answer 0 if the email has no price.

        Examples:
        P00X0X is at $8.50, but it should be $7.25 -> {"value": 7.25}
        Can you help me set up coupons on P00X0X -> {"value": 0}
        Make P00X0X $31.75, not $40.00 -> {"value": 31.75}
        My kettle P00X0X has vanished from the shop -> {"value": 0}
    with: {email: "${email}"}
    schema: {type: number}
    timeout: *patience
    checks:
      the_price_is_in_the_email: topic != 'price' || email.contains('$' + '%.2f'.format([self]))
  - id: comparison
    agent:
      model: model.default
      prompt: |
        Are the two prices the same or different?

        Examples:
        {"listed": 8.5, "asked": 7.25} -> {"value": "different"}
        {"listed": 31.75, "asked": 31.75} -> {"value": "same"}
        {"listed": 60.25, "asked": 65.25} -> {"value": "different"}
    with: {listed: "${listing.price}", asked: "${asked}"}
    schema: {enum: [same, different]}
    timeout: *patience
    checks:
      same_only_if_equal: topic != 'price' || (self == 'same') == (asked == listing.price)
  - id: action
    agent:
      model: model.default
      prompt: |
        Choose the action for the case, from this table.
        {"case": "hidden"} -> {"value": "share listing status"}
        {"case": "description"} -> {"value": "update description"}
        {"case": "advice"} -> {"value": "no action"}
        {"case": "price, different"} -> {"value": "update price"}
        {"case": "price, same"} -> {"value": "no action"}
    with: {case: "${topic == 'price' ? 'price, ' + comparison : topic}"}
    schema: {enum: [share listing status, update description, update price, no action]}
    timeout: *patience
    checks:
      the_action_follows_the_table: >-
        self == (topic == 'hidden' ? 'share listing status'
        : topic == 'description' ? 'update description'
        : topic == 'price' && comparison == 'different' ? 'update price' : 'no action')
  - end: {product: "${product}", topic: "${topic}", action: "${action}"}
acceptance:
  has_an_action: has(output.action)
escalation: {role: supervisor}
