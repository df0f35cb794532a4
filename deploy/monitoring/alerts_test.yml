# promtool test rules alerts_test.yml
# In each case the trouble begins after 10 minutes: the alert is quiet before, and fires after.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: up{job="tenure", instance="head:8443"}
        values: 1x9 0x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureApiDown, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureApiDown
        exp_alerts:
          - exp_labels: {severity: critical, job: tenure, instance: "head:8443"}
            exp_annotations:
              summary: The API at head:8443 cannot be scraped.
              description: See that it runs, and that Prometheus's token still works.

  - interval: 1m
    input_series:
      - series: tenure_service_lag_seconds{service="decision"}
        values: 0x9 60+60x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureServiceLags, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureServiceLags
        exp_alerts:
          - exp_labels: {severity: critical, service: decision}
            exp_annotations:
              summary: The service decision lags, or is gone.
              description: Run tenure doctor.

  - interval: 1m
    input_series:
      - series: tenure_requests_total{status="200"}
        values: 0+100x60
      - series: tenure_requests_total{status="500"}
        values: 0x9 50+50x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureApiErrors, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureApiErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of requests fail.
              description: Read the API's log.

  - interval: 1m
    input_series:
      - series: tenure_step_seconds_bucket{le="1.0"}
        values: 0+10x9 90x50
      - series: tenure_step_seconds_bucket{le="2.5"}
        values: 0+10x60
      - series: tenure_step_seconds_bucket{le="+Inf"}
        values: 0+10x60
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureStepsSlow, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureStepsSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Steps take over a second.
              description: See whether the log's disk, or the leader's CPU, is busy.

  - interval: 1m
    input_series:
      - series: tenure_hosts{pool="h100", state="lost"}
        values: 0x9 1x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureHostsLost, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureHostsLost
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: Hosts of pool h100 are lost.
              description: Find them with tenure hosts, and see that their agents run.

  - interval: 1m
    input_series:
      - series: tenure_hosts{pool="h100", state="broken"}
        values: 0x9 1x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureHostsBroken, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureHostsBroken
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: Hosts of pool h100 need a person.
              description: Mend what tenure hosts names, then undrain them.

  - interval: 1m
    input_series:
      - series: tenure_gpus{pool="h100"}
        values: 80x60
      - series: tenure_gpus_healthy{pool="h100"}
        values: 80x9 64x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureAvailabilityLow, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureAvailabilityLow
        exp_alerts:
          - exp_labels: {severity: critical, pool: h100}
            exp_annotations:
              summary: Under 90% of the GPUs of pool h100 are healthy.
              description: Look in tenure hosts for a cause that they share.

  - interval: 1m
    input_series:
      - series: tenure_gpus_ready{pool="h100"}
        values: 80x60
      - series: tenure_gpus_held{pool="h100"}
        values: 40x60
      - series: tenure_jobs_queued{pool="h100", unit="gpu", class="budgeted"}
        values: 0x9 5x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureGpusIdleWhileJobsWait, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureGpusIdleWhileJobsWait
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: Jobs wait while over 30% of pool h100 is free.
              description: Ask tenure why of a waiting job.

  - interval: 1m
    input_series:
      - series: tenure_promise_overdue_seconds{pool="h100", unit="gpu"}
        values: 0x9 60+60x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenurePromiseLate, exp_alerts: []}
      - eval_time: 55m
        alertname: TenurePromiseLate
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: A job in pool h100 is past its promised start.
              description: Look for a run that will not stop, in tenure jobs.

  - interval: 1m
    input_series:
      - series: tenure_starved{by="width"}
        values: 0x9 1x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureStarvation, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureStarvation
        exp_alerts:
          - exp_labels: {severity: warning, by: width}
            exp_annotations:
              summary: Jobs of some width are left waiting.
              description: Read the warning of tenure jobs.

  - interval: 1m
    input_series:
      - series: tenure_tier_paused{pool="cloud", tier="spot"}
        values: 0x9 1x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureTierPaused, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureTierPaused
        exp_alerts:
          - exp_labels: {severity: warning, pool: cloud, tier: spot}
            exp_annotations:
              summary: Tier spot of pool cloud supplies no hosts.
              description: Read the reason in tenure pools.

  - interval: 1m
    input_series:
      - series: tenure_pool_spending_cap{pool="cloud"}
        values: 100x60
      - series: tenure_pool_spent{pool="cloud"}
        values: 50x9 95x50
    alert_rule_test:
      - {eval_time: 9m, alertname: TenureSpendingNearCap, exp_alerts: []}
      - eval_time: 55m
        alertname: TenureSpendingNearCap
        exp_alerts:
          - exp_labels: {severity: warning, pool: cloud}
            exp_annotations:
              summary: Pool cloud has spent over 90% of its cap.
              description: Raise spending_cap, or let the pool shrink.
