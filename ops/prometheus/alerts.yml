groups:
  - name: interlock
    rules:
      - alert: UnknownEffect
        expr: max(interlock_open_tasks{kind="reconcile"}) > 0
        labels: {severity: page}
        annotations:
          summary: An effect may or may not have been applied.
          runbook: Find the call at the provider, by the key that `interlock tasks` shows, then `resolve` it. Say --not-applied only if it can no longer arrive.
      - alert: ReceiptContradictsLedger
        expr: sum(increase(interlock_ledger_contradictions_total[1h])) > 0
        labels: {severity: page}
        annotations:
          summary: A receipt came for an attempt that was recorded as not applied.
          runbook: Commit's log names the run. Check the provider for a repeat and reverse it there, then raise that tool's settles_within.
      - alert: NoWorker
        expr: max by (stage, capability) (interlock_workers) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Nothing serves {{ $labels.stage }} {{ $labels.capability }}.
          runbook: Its runs wait, and lose nothing. `interlock doctor` says what to start.
      - alert: NoGateway
        expr: absent(interlock_workers)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No gateway is reporting, so requests go unanswered and the other alerts are blind.
          runbook: Start `interlock serve parse --http ...`, and check that Prometheus reaches it.
      - alert: BacklogGrowing
        expr: >-
          max by (stage, capability) (interlock_oldest_message_age_seconds) > 60
          and max by (stage, capability) (deriv(interlock_backlog_messages[5m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Work piles up at {{ $labels.stage }} {{ $labels.capability }}.
          runbook: If interlock_throttle_waiting is above 0 for it, calls come faster than its throttle allows, and more workers will not help. If not, and its latency has not risen, add workers to that stage or raise workers.concurrency. If it has, look at the tool.
      - alert: MessagesSetAside
        expr: max(interlock_set_aside_messages) > 0 or sum(increase(interlock_messages_total{ending="set_aside"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A stage could not handle a message.
          runbook: That stage's log names the run and the reason. Mend the cause, then `interlock resume RUN`.
      - alert: TasksAgeing
        expr: max by (kind) (interlock_oldest_task_age_seconds) > 86400
        labels: {severity: ticket}
        annotations:
          summary: A task of the kind {{ $labels.kind }} has waited for over a day.
          runbook: "`interlock tasks` shows whose it is. Check that somebody has that role, and tell them before it expires."
      - alert: NoticesFailing
        expr: sum by (endpoint) (increase(interlock_notices_total{result="failed"}[20m])) > 0
        for: 25m
        labels: {severity: ticket}
        annotations:
          summary: Notices to {{ $labels.endpoint }} keep failing, so people may not know of their tasks.
          runbook: The gateway's log gives the reason, and `interlock doctor` checks the endpoint's settings. Notices are tried for three days.
      - alert: ToolSetAside
        expr: max by (capability) (interlock_set_aside_commands) > 0
        labels: {severity: page}
        annotations:
          summary: Calls of {{ $labels.capability }} killed their workers, and are set aside.
          runbook: "`interlock runs --error set_aside` lists the runs. Mend the tool, then `interlock resume` them."
      - alert: ServiceDown
        expr: min by (service) (interlock_service_up) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "`interlock up` cannot keep {{ $labels.service }} running."
          runbook: Its log says why the service does not start.
      - alert: ThrottleSaturated
        expr: >-
          sum by (throttle) (rate(interlock_throttle_wait_seconds_total[10m]))
          > 60 * sum by (throttle) (rate(interlock_throttle_waits_total[10m]))
          or (sum by (throttle) (interlock_throttle_waiting) > 0
          and sum by (throttle) (rate(interlock_throttle_waits_total[10m])) == 0)
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Calls wait over a minute for the throttle {{ $labels.throttle }}.
          runbook: More workers will not help. Submit less, or have the provider raise its limit and then raise the throttle. If no wait ends, look for a call that hangs.
      - alert: ScheduleOverdue
        expr: max by (schedule) (interlock_schedule_overdue_seconds) > 120
        labels: {severity: page}
        annotations:
          summary: The schedule {{ $labels.schedule }} is due, and no gateway has fired it.
          runbook: The gateway's log says why schedules must wait. The tick is missed once its catch_up has passed.
      - alert: ScheduleNotRunning
        expr: >-
          max by (schedule, outcome) (interlock_schedule_last_tick_timestamp_seconds{outcome!="started"})
          > on (schedule) group_left max by (schedule) (interlock_schedule_last_tick_timestamp_seconds{outcome="started"})
          unless on (schedule) max by (schedule) (interlock_schedule_paused) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The schedule {{ $labels.schedule }} has had no good run since a tick that is marked {{ $labels.outcome }}.
          runbook: "`interlock schedules show NAME` gives the reason. Mend it, then `interlock schedules run NAME`."
      - alert: StoreFull
        expr: max(avg_over_time(interlock_storage_full[3m])) > 0.3
        labels: {severity: page}
        annotations:
          summary: The journal takes no writes, so submissions are refused and runs wait.
          runbook: "`interlock doctor` names the limit, or the disk. Make room, and after a full disk restart the server. The runs then go on by themselves."
      - alert: StoreFilling
        expr: max by (store) (interlock_storage_bytes / interlock_storage_limit_bytes) > 0.8
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The store {{ $labels.store }} is over 80% full.
          runbook: Raise its limit, or free space with `interlock archive`.
