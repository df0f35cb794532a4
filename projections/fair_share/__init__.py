"""What budgets and users have used over a sliding window, against what they were due.

A `meter` sums one rate over time. The `ledger` keeps a pool's meters and gives each budget's
standing. `caps` keeps the meters of budgets that have a cap on GPU-hours.
"""
