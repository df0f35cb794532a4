"""Other schedulers' policies, to compare Tenure with. None of this runs on a live cluster.

A policy implements `Baseline` in `interface.py`; see `by_arrival.py` and `by_duration.py`.
`simulation.py` runs a trace under one, and `executor.py` carries out what it decides.
"""
