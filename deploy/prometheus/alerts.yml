groups:
  - name: lowtide
    rules:
      - alert: LowtideWorkStopped
        expr: lowtide_stopped_partitions > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Work has stopped on a partition. Run `lowtide status`."
      - alert: LowtideProblem
        expr: lowtide_problems > 0 unless lowtide_stopped_partitions > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Redis, a topic or a process has a problem, or a rebuild is due. Run `lowtide status`."
      - alert: LowtideStalled
        expr: lowtide_stall_seconds > 120
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Input waits on {{ $labels.topic }}, and none of it is being applied."
      - alert: LowtideStudyUnreadable
        expr: lowtide_study_readable == 0 or absent(lowtide_study_readable)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Kafka, Redis or `lowtide serve` does not answer."
      - alert: LowtideNoWorker
        expr: (sum(lowtide_owned_partitions) or vector(0)) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No worker holds a partition."
      - alert: LowtideFallingBehind
        # Up to five minutes' samples may be gathering for `feature_delay_s`.
        expr: >
          lowtide_lag_records
          > ignoring(outcome) 10000 + increase(lowtide_records_total{outcome="applied"}[5m])
          and deriv(lowtide_lag_records[10m]) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The lag on {{ $labels.topic }} is not shrinking."
      - alert: LowtideOutboxStuck
        expr: min_over_time(lowtide_outbox_entries[10m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Results are stored, but have not all reached Kafka."
      - alert: LowtideAlertsLate
        expr: histogram_quantile(0.95, sum by (le, kind) (rate(lowtide_alert_delay_seconds_bucket[30m]))) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some {{ $labels.kind }} alerts take over a minute."
      - alert: LowtideJobOverdue
        expr: lowtide_job_age_seconds > 26 * 3600
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The job has not finished a run for over a day."
      - alert: LowtideManyRefusals
        expr: sum by (code) (increase(lowtide_refusals_total[1h])) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Much input is refused as {{ $labels.code }}. See `lowtide dead-letters`."
      - alert: LowtideInternalError
        expr: increase(lowtide_refusals_total{code="internal_error"}[1h]) > 0
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "Lowtide failed on a message. The worker's log says where."
      - alert: LowtideGatewayRefusals
        expr: sum by (code) (increase(lowtide_gateway_refusals_total[1h])) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The gateway refuses much input as {{ $labels.code }}. See `lowtide dead-letters`."
      - alert: LowtideGatewayFailing
        expr: sum by (status) (increase(lowtide_gateway_rejections_total{status=~"5.."}[15m])) > 0
        for: 0m
        labels: { severity: warning }
        annotations:
          summary: "The gateway has answered {{ $labels.status }}. The log of `lowtide serve` says why."
      # Phones try again every 30 minutes. One stray request leaves the window before this fires.
      - alert: LowtideSendersRejected
        expr: sum by (status) (increase(lowtide_gateway_rejections_total{status=~"400|401|403|409|413|415|422"}[1h])) > 0
        for: 90m
        labels: { severity: warning }
        annotations:
          summary: "The gateway keeps answering {{ $labels.status }}, so a sender's data may not be arriving."
      # `serve` misses the heartbeat, or a notifier that ran in the last week no longer answers.
      - alert: LowtideNotifierDown
        expr: >-
          max(lowtide_notifier_down) == 1
          or count(count_over_time(up{job="lowtide-notify"}[7d])) unless on () lowtide_notifier_healthy
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The notifier does not answer, so staff are not told of alerts."
      - alert: LowtideNotifierFailing
        expr: lowtide_notifier_healthy == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The notifier cannot pass alerts on. Its log says why."
      - alert: LowtidePollerDown
        expr: max(lowtide_poller_down) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "`lowtide connect` does not answer, so nothing is fetched from outside services."
      - alert: LowtideLinksFailing
        expr: lowtide_links{state="failing"} > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Polls of {{ $labels.service }} keep failing. `lowtide status` says whose, and why."
      - alert: LowtideLinksStale
        expr: lowtide_link_age_seconds > 24 * 3600
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A link to {{ $labels.service }} has had no success for over a day."
