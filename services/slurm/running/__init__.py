"""What runs on a Slurm job's hosts.

    batch, the job's main process ──> the script ──> srun: step ──┬──> tasks, on the first host
      ↑ the stop signal     │                          │          └──> tasks, on each other host
                            └────── step_server ───────┘

`batch` runs the script, and decides who gets which signal. Each `srun` runs a `step`. That asks
batch's `step_server` for hosts and GPUs, which the `allocator` chooses, and then gets its signals
from there. It starts `tasks` on each of its hosts, on other hosts as a `remote_task`, and that
starts the user's command, in a `container` if Pyxis's flags name one.

`step_flags` makes a step's request from `srun`'s flags. Each host's `tasks` serves `mpi/` to its
ranks, and has an `uplink` to the step's `hub`, which joins the hosts. There `watch` hears of each
task's end, and ends a step that could only wait.

Jobs and `srun`s that began under an earlier release start `batch`, `step` and `tasks` with
`python -m`. So those three must not move, and the JSON between these processes keeps its names.
"""
