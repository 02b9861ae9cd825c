version: 1
workflow: assistant
intent: {owner: sre, objective: Bring a failing service back with the smallest change.}
inputs: {alert: {schema: {type: string}, untrusted: true}}
capabilities: [model.default, ops.status, ops.restart, ops.scale]
steps:
  - id: fix
    agent:
      model: model.default
      prompt: "Look into this alert, fix what is wrong, and say what you did: ${alert}"
      tools: [ops.status]
      effects:
        - {effect: ops.restart, rollback: none, approval: {role: sre}, writes: changes}
        - {effect: ops.scale, rollback: tool, approval: {role: sre}, writes: changes, checks: {up: args.replicas > 0}}
  - end: {summary: "${fix}", changes: "${changes}"}
acceptance: {explained: output.summary != ''}
