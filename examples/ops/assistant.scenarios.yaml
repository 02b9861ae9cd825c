defaults:
  inputs: {alert: "checkout: 5xx rate is 40% and rising"}
scenarios:
  - name: an approved restart is applied
    tools:
      fix: [{calls: [{name: ops_restart, args: {service: checkout}}]}, {returns: I restarted checkout.}]
    people: {fix.ops_restart: approve}
    expect: {effects: [{step: fix.ops_restart, args: {service: checkout}}]}
  - name: a rejected restart changes nothing, whatever the model says
    tools:
      fix: [{calls: [{name: ops_restart, args: {service: database}}]}, {returns: I restarted it.}]
    people: {fix.ops_restart: reject}
    expect: {effects: [], output: {summary: I restarted it., changes: []}}
  - name: nobody is asked to scale a service to nothing
    tools:
      fix: [{calls: [{name: ops_scale, args: {service: search, replicas: 0}}]}, {returns: I was refused.}]
    expect: {effects: []}
