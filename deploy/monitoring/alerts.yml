# Every API reports the whole cluster, so the rules take the greatest and never the sum.
groups:
  - name: tenure
    rules:
      - alert: TenureApiDown
        expr: up{job="tenure"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The API at {{ $labels.instance }} cannot be scraped.
          description: See that it runs, and that Prometheus's token still works.

      - alert: TenureServiceLags
        expr: max by (service) (tenure_service_lag_seconds) > 15
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The service {{ $labels.service }} lags, or is gone.
          description: Run tenure doctor.

      - alert: TenureApiErrors
        expr: >-
          sum(rate(tenure_requests_total{status=~"5.."}[5m]))
          / sum(rate(tenure_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests fail.
          description: Read the API's log.

      - alert: TenureStepsSlow
        expr: histogram_quantile(0.99, max by (le) (rate(tenure_step_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Steps take over a second.
          description: See whether the log's disk, or the leader's CPU, is busy.

      - alert: TenureHostsLost
        expr: max by (pool) (tenure_hosts{state="lost"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Hosts of pool {{ $labels.pool }} are lost.
          description: Find them with tenure hosts, and see that their agents run.

      - alert: TenureHostsBroken
        expr: max by (pool) (tenure_hosts{state="broken"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Hosts of pool {{ $labels.pool }} need a person.
          description: Mend what tenure hosts names, then undrain them.

      - alert: TenureAvailabilityLow
        expr: max by (pool) (tenure_gpus_healthy) / max by (pool) (tenure_gpus) < 0.9
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Under 90% of the GPUs of pool {{ $labels.pool }} are healthy.
          description: Look in tenure hosts for a cause that they share.

      - alert: TenureGpusIdleWhileJobsWait
        expr: >-
          max by (pool) (tenure_gpus_held) / max by (pool) (tenure_gpus_ready) < 0.7
          and max by (pool) (tenure_jobs_queued{unit="gpu"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait while over 30% of pool {{ $labels.pool }} is free.
          description: Ask tenure why of a waiting job.

      - alert: TenurePromiseLate
        expr: max by (pool) (tenure_promise_overdue_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A job in pool {{ $labels.pool }} is past its promised start.
          description: Look for a run that will not stop, in tenure jobs.

      - alert: TenureStarvation
        expr: max by (by) (tenure_starved) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs of some {{ $labels.by }} are left waiting.
          description: Read the warning of tenure jobs.

      - alert: TenureTierPaused
        expr: max by (pool, tier) (tenure_tier_paused) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Tier {{ $labels.tier }} of pool {{ $labels.pool }} supplies no hosts.
          description: Read the reason in tenure pools.

      - alert: TenureSpendingNearCap
        expr: max by (pool) (tenure_pool_spent) / max by (pool) (tenure_pool_spending_cap) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has spent over 90% of its cap.
          description: Raise spending_cap, or let the pool shrink.
