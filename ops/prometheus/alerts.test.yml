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
  - name: no gateway
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NoGateway"}', value: 1}]
