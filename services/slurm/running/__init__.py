"""What runs on a job's hosts.

    batch, the job's main process ── the script ── srun ──┬── tasks, on the first host
      ↑ the stop signal       └──────── desk ───────┘     └── tasks, on each other host

`batch` runs the script and decides who gets which signal. Each `srun` gets its place and its
signals from the `desk`, and starts `tasks` on each of its hosts, which starts the user's command.
"""
