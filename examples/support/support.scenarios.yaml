defaults:
  inputs: {question: Can I send these shoes back?}
  tools:
    topic: {returns: returns, confidence: 0.9}
    research: {returns: {article: kb-2}}
    facts: {returns: {article: kb-2, text: Unused goods can go back within 30 days.}}
    draft: {returns: "Yes, within 30 days (kb-2)."}
    draft/supported: {returns: 0.9}
    review: {returns: {good: true, change: ""}}
    revision: {returns: "Of course! You have 30 days (kb-2)."}
    revision/supported: {returns: 0.9}
scenarios:
  - name: a reply is revised once
    tools:
      review: [{returns: {good: false, change: Be warmer.}}, {returns: {good: true, change: ""}}]
    expect:
      output: {status: answered, reply: "Of course! You have 30 days (kb-2)."}
  - name: a draft that the judge does not believe is repaired
    tools:
      draft: [{returns: "Yes, at any time (kb-2)."}, {returns: "Yes, within 30 days (kb-2)."}]
      draft/supported: [{returns: {score: 0.2, reason: The article says 30 days.}}, {returns: 0.9}]
    expect:
      output: {status: answered, reply: "Yes, within 30 days (kb-2)."}
  - name: an invented article goes to a person
    tools:
      research: {returns: {article: kb-9}}
      facts: {error: tool_error}
    expect: {tasks: [facts]}
  - name: an unsure topic is settled by a person
    tools:
      topic: {returns: returns, confidence: 0.4}
    people:
      topic: {answer: other}
    expect:
      output: {status: passed_on}
  - name: a reviewer who is never satisfied does not loop for ever
    tools:
      review: {returns: {good: false, change: Again.}}
    expect:
      tasks: ["while-1[3].while-1-max"]
