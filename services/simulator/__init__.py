"""Runs a trace of jobs through the scheduler's own core, or a baseline, and scores the result.

    trace.py, faults.py --> engine/ or baselines/ --> schedule.py --> scoring/ --> report/
    workload.py makes       simulate one policy       what happened   summary.json  report.html
    a synthetic trace

Start reading at `run_trial` in `trial.py`, which does all of that once. `comparison.py` lays out
several trials, and `parallel.py` runs them. `stability/` is a study of starvation in a model queue.
"""
