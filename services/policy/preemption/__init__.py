"""Preemption: which runs a waiting job may take GPUs from, and how it gets them.

One preemption, from end to end:

1. `queue/scheduling.start_by_standing` reaches a job for which there is no room.
2. `candidates` gathers the runs that the job may preempt, by the rules in `eligibility`.
3. `placement/search` finds the hosts where those runs can be gone soonest and at the least cost,
   as `placement/victims` counts it.
4. `reservations` decides `Reserve`: the GPUs are held for the job, and it has a promised start.
5. When the victims' minimum runtimes end, `reservations` decides `Preempt` for each.
6. The host's agent sees the order in its assignment. The run's supervisor sends the stop signal,
   and kills the run after its grace. The agent then reports `RunExited`.
7. `runs/run_exit` decides `EndRun`, which frees the GPUs, and `Requeue` for the victim.
8. In the same step, `reservations` finds the GPUs clear and decides `Place` for the preemptor.
"""
