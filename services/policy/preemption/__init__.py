"""Preemption: which runs a waiting job may take GPUs from, and how it gets them.

One preemption, from end to end. Paths are under services/.

In the core, which `decision/leader.py` calls for each step:

1. `start_by_standing` in `policy/queue/scheduling.py` reaches a job for which there is no room.
2. `candidates.py` gathers the runs that the job may preempt, by the rules in `eligibility.py`.
3. `policy/placement/search.py` finds the hosts where those runs can be gone soonest and at the
   least cost, as `victims.py` beside it counts that.
4. `reservations.py` decides `Reserve`: the GPUs are held for the job, and it has a promised start.
5. When the victims' minimum runtimes end, `reservations.py` decides `Preempt` for each.

To the host and back:

6. The leader commits the step to the journal. Each API folds it in `api/replica/follower.py`,
   which changes the run's order in its host's assignment.
7. The agent's long poll, `assignment_after` in `api/hosts/agents.py`, returns that assignment.
8. The run gets its stop signal, and is killed after its grace. `agent/__init__.py` has the steps.
9. The agent posts `RunExited` to `add_reports` in the same file of the API, which appends it to
   the log. The leader reads it from there in `decision/inbox.py`.

In the core again, within one step:

10. `policy/runs/run_exit.py` decides `EndRun`, which frees the GPUs, and `Requeue` for the victim.
11. `reservations.py` finds the reserved GPUs clear, and decides `Place` for the preemptor.
"""
