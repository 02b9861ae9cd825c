# Ten short procedures, model-written and model-labelled. Each looks one record up by `code`, and gives an outcome.
returns:
  text: |
    1. Look up the order by its code.
    2. If the order is over 30 days old, the outcome is "late".
    3. Otherwise the outcome is "accepted".
  tool: orders.get
  cases: [[{days: 3}, accepted], [{days: 30}, accepted], [{days: 31}, late]]
postage:
  text: |
    1. Look up the basket by its code.
    2. If its total is at least 50, the outcome is "free".
    3. Otherwise the outcome is "charged".
  tool: baskets.get
  cases: [[{total: 49}, charged], [{total: 50}, free], [{total: 900}, free]]
library:
  text: |
    1. Look up the loan by its code.
    2. The outcome is "renewed" unless the book is reserved, in which case it is "refused".
  tool: loans.get
  cases: [[{reserved: false}, renewed], [{reserved: true}, refused]]
freezer:
  text: |
    1. Look up the freezer by its code.
    2. If its door is open, the outcome is "close".
    3. If its temperature is above 4, the outcome is "alarm".
    4. Otherwise the outcome is "fine".
  tool: freezers.get
  cases:
    - [{door_open: true, temperature: 9}, close]
    - [{door_open: false, temperature: 5}, alarm]
    - [{door_open: false, temperature: 4}, fine]
expenses:
  text: |
    1. Look up the claim by its code.
    2. If the amount is under 25, the outcome is "paid".
    3. If the claim has no receipt, the outcome is "returned".
    4. Otherwise the outcome is "paid".
  tool: claims.get
  cases:
    - [{amount: 24, has_receipt: false}, paid]
    - [{amount: 25, has_receipt: false}, returned]
    - [{amount: 400, has_receipt: true}, paid]
sign_in:
  text: |
    1. Look up the account by its code.
    2. If it has 5 or more failures and is not trusted, the outcome is "locked".
    3. Otherwise the outcome is "open".
  tool: accounts.get
  cases:
    - [{failures: 5, trusted: false}, locked]
    - [{failures: 4, trusted: false}, open]
    - [{failures: 9, trusted: true}, open]
grades:
  text: |
    1. Look up the exam by its code.
    2. If the score is at least 80, the outcome is "merit".
    3. If the score is at least 55, the outcome is "pass".
    4. Otherwise the outcome is "retake".
  tool: exams.get
  cases: [[{score: 80}, merit], [{score: 79}, pass], [{score: 55}, pass], [{score: 54}, retake]]
stock:
  text: |
    1. Look up the shelf by its code.
    2. If the count is below the minimum, the outcome is "reorder".
    3. Otherwise the outcome is "enough".
  tool: shelves.get
  cases: [[{count: 2, minimum: 3}, reorder], [{count: 3, minimum: 3}, enough], [{count: 40, minimum: 50}, reorder]]
tickets:
  text: |
    1. Look up the ticket by its code.
    2. If the ticket is an outage, or has waited more than 48 hours, the outcome is "urgent".
    3. Otherwise the outcome is "routine".
  tool: tickets.get
  cases:
    - [{outage: true, hours: 1}, urgent]
    - [{outage: false, hours: 49}, urgent]
    - [{outage: false, hours: 48}, routine]
visitors:
  text: |
    1. Look up the visitor by their code.
    2. Unless the visitor is invited, the outcome is "denied".
    3. If the visitor's age is under 16, the outcome is "escorted".
    4. Otherwise the outcome is "admitted".
  tool: visitors.get
  cases:
    - [{invited: false, age: 40}, denied]
    - [{invited: true, age: 15}, escorted]
    - [{invited: true, age: 16}, admitted]
