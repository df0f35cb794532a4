"""The routes for watching a cluster.

- `routes.py` has /healthz, /metrics and what `tenure doctor` asks. It draws on `lag.py`,
  `metrics.py` and `starvation.py`.
- `reports.py` has the figures for a period: the report, and what jobs really used.
- `journal.py` has the decisions, and the journal itself for auditors.
"""
