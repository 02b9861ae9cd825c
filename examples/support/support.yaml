# Five agents: triage, research, write, review and revise. A gate stands at every hand-off.
version: 1
workflow: support
intent:
  owner: support-operations
  objective: Answer one support question from the help articles alone.
  task: "Answer this customer: ${question}"
  constraints:
    - Never promise money.
inputs:
  question: {schema: {type: string}, untrusted: true}
capabilities: [model.default, articles.search, articles.get]
steps:
  - id: topic
    agent: {model: model.default, prompt: Say what the question is about.}
    schema: {enum: [delivery, returns, account, other]}
    min_confidence: 0.6
  - if: topic == 'other'
    then:
      - end: {status: passed_on}
  - id: research
    agent:
      model: model.default
      prompt: Search the articles, and report the one that answers the question.
      tools: [articles.search]
      max_turns: 3
    with: {topic: "${topic}"}
    schema:
      type: object
      required: [article]
      properties: {article: {type: string, pattern: "^kb-[0-9]+$"}}
  # What the article says comes from the system of record, so an invented one goes no further.
  - {id: facts, call: articles.get, with: {article: "${research.article}"}, on_error: {tool_error: escalate}}
  - id: draft
    agent: {model: model.default, prompt: Write a short reply that cites the article by its id.}
    with: {facts: "${facts}"}
    checks: &reply_checks
      cites_its_source: self.contains(facts.article)
      supported: {judge: "Everything in the reply follows from: ${facts.text}", model: model.default, min: 0.7}
  - {id: approved, set: false}
  - while: "!approved"
    max: 3
    on_error: {budget_exceeded: escalate}
    do:
      - id: review
        agent: {model: model.default, prompt: "Is this reply clear, kind and complete? If not, say what to change."}
        with: {reply: "${draft}"}
        schema:
          type: object
          required: [good, change]
          properties: {good: {type: boolean}, change: {type: string}}
      - {id: verdict, writes: approved, set: "${review.good}"}
      - if: "!review.good"
        then:
          - id: revision
            writes: draft
            agent: {model: model.default, prompt: "Rewrite the reply with that change, still citing the article."}
            with: {reply: "${draft}", change: "${review.change}", facts: "${facts}"}
            checks: *reply_checks
  - end: {status: answered, reply: "${draft}"}
acceptance:
  an_answer_has_text: output.status != 'answered' || size(output.reply) > 0
escalation: {role: support-lead}
telemetry:
  budget: {tokens: 50000}
