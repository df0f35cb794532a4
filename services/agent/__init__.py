"""The host agent: makes one host match its assignment, and reports what happens there.

    links/ ---- assignment ----> host.py <---- actions ---- reconciler.py (pure)
       ^                          |    |
       +-------- reports ---------+    +--> runs/ <-- FIFO and record --> supervisor/

Start with `host.py`. The agent does not act on decisions one by one. They change the host's
assignment, and the agent compares that with what is running. policy/preemption/__init__.py has the
scheduler's half of a preemption, and this is the host's:

1. A link calls `HostAgent.assign` with an assignment in which the run's order is `PREEMPT`.
2. `reconcile` sees a live run with that order, and returns `StopRun`.
3. `LocalRun.send` (runs/run.py) writes the order to the FIFO that the run's supervisor reads.
4. The supervisor waits out the minimum runtime, signals the run, kills what is left after the
   grace, writes the exit to the run's record, and closes the FIFO.
5. `LocalRun.watch` wakes, reads the record, and makes a `RunExited` of it.
6. `reconcile` returns `SendReport`, and the `Outbox` (host.py) repeats that report until the run
   has left the assignment. Then `reconcile` returns `ForgetRuns`, and the record is deleted.

agent.py starts the process. health/ checks and repairs the host, usage/ samples what runs use,
discovery/ finds the machine's hardware, exec/ serves `tenure exec`, and linux/ has cgroups and
systemd.
"""
