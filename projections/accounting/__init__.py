"""Accounting: the one definition of each metric, for live reports and simulations. It does no I/O.

    step -> entries, standings -> SQL -> usage_ledger -> report

`entries` and `standings` say what to record of each step. For a report, `usage_ledger` sums the
records of a period, and `report` turns the sums into rows and series. The metrics themselves are
in `gpu_time`, `ratios`, `waits`, `utilization` and `flow_balance`. Start with `gpu_time`.
`billing` puts a price on what was held.
"""
