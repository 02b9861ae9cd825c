# The runbook's tools, and model-labelled cases. A case's `tools` replace the first case's, by name.
tools:
  hosts.get: {description: Describes a host., takes: {host: string}, gives: {kind: [web, worker, database]}}
  disk.usage: {description: Reads a host's disk., takes: {host: string}, gives: {size_gb: integer, free_gb: integer}}
  tickets.open: {effect: final, description: Opens a ticket., takes: {host: string, title: string}, gives: {id: string}}
  pager.page: {effect: final, description: Pages the on-call engineer., takes: {host: string, message: string}, gives: {id: string}}
  logs.delete: {effect: final, description: Deletes old logs., takes: {host: string, older_than_days: integer}, gives: {files: integer}}
  volume.grow: {effect: final, description: Grows a host's volume. Fails if the quota is spent., takes: {host: string, by_gb: integer}, gives: {size_gb: integer}}
cases:
  - inputs: {host: web-3}
    tools: {hosts.get: [{kind: web}], disk.usage: [{size_gb: 200, free_gb: 41}]}
    status: false alarm
  - {tools: {disk.usage: [{size_gb: 200, free_gb: 40}]}, status: ticketed, changes: [tickets.open]}
  - {tools: {disk.usage: [{size_gb: 200, free_gb: 20}]}, status: ticketed, changes: [tickets.open]}
  - {tools: {hosts.get: [{kind: database}], disk.usage: [&full {size_gb: 200, free_gb: 19}]}, status: paged, changes: [pager.page]}
  - {tools: {disk.usage: [*full, {size_gb: 200, free_gb: 20}]}, status: cleaned, changes: [{logs.delete: {older_than_days: 14}}]}
  - {tools: {disk.usage: [*full]}, status: grown, changes: [logs.delete, {volume.grow: {by_gb: 50}}]}
  - {tools: {disk.usage: [{size_gb: 1000, free_gb: 5}]}, status: grown, changes: [logs.delete, volume.grow]}
  - {tools: {disk.usage: [{size_gb: 1001, free_gb: 5}]}, status: grown, changes: [logs.delete, volume.grow], asks: true}
  - {tools: {disk.usage: [*full]}, fails: [volume.grow], status: paged, changes: [logs.delete, pager.page]}
