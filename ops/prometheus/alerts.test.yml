# Each alert is quiet on healthy series, and fires on the fault that it is for.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'interlock_open_tasks{kind="reconcile"}', values: 0x30}
      - {series: 'interlock_open_tasks{kind="approval"}', values: 5x30}
      - {series: interlock_ledger_contradictions_total, values: 0x30}
      - {series: 'interlock_workers{stage="plan"}', values: 1 0 0 1x27}
      - {series: 'interlock_backlog_messages{stage="plan"}', values: 0+10x30}
      - {series: 'interlock_oldest_message_age_seconds{stage="plan"}', values: 1x30}
      - {series: 'interlock_backlog_messages{stage="verify"}', values: 900-30x30}
      - {series: 'interlock_oldest_message_age_seconds{stage="verify"}', values: 600x30}
      - {series: interlock_set_aside_messages, values: 0x30}
      - {series: 'interlock_messages_total{ending="done"}', values: 0+50x30}
      - {series: 'interlock_oldest_task_age_seconds{kind="approval"}', values: 3600x30}
      - {series: 'interlock_set_aside_commands{capability="orders.get"}', values: 0x30}
      - {series: 'interlock_service_up{service="plan"}', values: 1 0 1x28}
      - {series: 'interlock_throttle_waiting{throttle="5/s"}', values: 9x30}
      - {series: 'interlock_throttle_waits_total{throttle="5/s"}', values: 0+300x30}
      - {series: 'interlock_throttle_wait_seconds_total{throttle="5/s"}', values: 0+600x30}
      - {series: 'interlock_schedule_overdue_seconds{schedule="nightly"}', values: 0 2 0x28}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="nightly",outcome="started"}', values: 900x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="nightly",outcome="missed"}', values: 500x30}
      - {series: 'interlock_schedule_paused{schedule="weekly"}', values: 1x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="weekly",outcome="started"}', values: 0x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="weekly",outcome="failed"}', values: 500x30}
      - {series: 'interlock_storage_full', values: 0x30}
      - {series: 'interlock_storage_bytes{store="account"}', values: 70x30}
      - {series: 'interlock_storage_limit_bytes{store="account"}', values: 100x30}
      - {series: 'interlock_storage_bytes{store="INTERLOCK_LEDGER"}', values: 900x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}
  - name: faulty
    interval: 1m
    input_series:
      - {series: 'interlock_open_tasks{kind="reconcile"}', values: 1x30}
      - {series: interlock_ledger_contradictions_total, values: 0x10 1x20}
      - {series: 'interlock_workers{stage="execute",capability="orders.get"}', values: 0x30}
      - {series: 'interlock_backlog_messages{stage="plan"}', values: 0+10x30}
      - {series: 'interlock_oldest_message_age_seconds{stage="plan"}', values: 0+20x30}
      - {series: interlock_set_aside_messages, values: 1x30}
      - {series: 'interlock_oldest_task_age_seconds{kind="approval"}', values: 90000x30}
      - {series: 'interlock_notices_total{endpoint="CHAT",result="failed"}', values: 0+1x30}
      - {series: 'interlock_set_aside_commands{capability="orders.get"}', values: 1x30}
      - {series: 'interlock_service_up{service="plan"}', values: 0x30}
      - {series: 'interlock_throttle_waits_total{throttle="5/s"}', values: 0+300x30}
      - {series: 'interlock_throttle_wait_seconds_total{throttle="5/s"}', values: 0+30000x30}
      - {series: 'interlock_throttle_waiting{throttle="1 at once"}', values: 3x30}
      - {series: 'interlock_throttle_waits_total{throttle="1 at once"}', values: 7x30}
      - {series: 'interlock_schedule_overdue_seconds{schedule="nightly"}', values: 0+60x30}
      - {series: 'interlock_schedule_paused{schedule="nightly"}', values: 0x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="nightly",outcome="started"}', values: 500x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="nightly",outcome="failed"}', values: 900x30}
      - {series: 'interlock_schedule_last_tick_timestamp_seconds{schedule="nightly",outcome="missed"}', values: 0x30}
      - {series: 'interlock_storage_full', values: 0x27 1 1 0}
      - {series: 'interlock_storage_bytes{store="account"}', values: 90x30}
      - {series: 'interlock_storage_limit_bytes{store="account"}', values: 100x30}
    promql_expr_test:
      - expr: count by (alertname, stage) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="UnknownEffect"}', value: 1}
          - {labels: '{alertname="ReceiptContradictsLedger"}', value: 1}
          - {labels: '{alertname="NoWorker",stage="execute"}', value: 1}
          - {labels: '{alertname="BacklogGrowing",stage="plan"}', value: 1}
          - {labels: '{alertname="MessagesSetAside"}', value: 1}
          - {labels: '{alertname="TasksAgeing"}', value: 1}
          - {labels: '{alertname="NoticesFailing"}', value: 1}
          - {labels: '{alertname="ToolSetAside"}', value: 1}
          - {labels: '{alertname="ServiceDown"}', value: 1}
          - {labels: '{alertname="ThrottleSaturated"}', value: 2}
          - {labels: '{alertname="ScheduleOverdue"}', value: 1}
          - {labels: '{alertname="ScheduleNotRunning"}', value: 1}
          - {labels: '{alertname="StoreFull"}', value: 1}
          - {labels: '{alertname="StoreFilling"}', value: 1}
  - name: no gateway
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NoGateway"}', value: 1}]
