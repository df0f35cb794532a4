"""The processes that start and watch runs. They outlive the agent, so it can restart at any time.

    agent ──request──> launcher ──fork──> supervisor ──┬──> ranks: the job's command
      │                                     ↑    │     ├──> output tee, for --output
      ├────────── the control FIFO ─────────┘    │     └──> a helper for each `tenure exec`
      └───<────── the record, and output ────────┘

Start reading at `supervise` in supervisor.py.

    launcher, supervisor          the two programs
    run_folder, control           what they share with the agent: the request, the files, the FIFO
    ranks, main_process           start the job's command, or raise one of the start_errors
    accounts, limits, containers  what that command runs as, under, and in
    output, output_tee            keep its output
    process_tree                  finds its processes, and signals them
    saving                        gathers the evidence of whether it saves its work
    extension                     moves its warnings when its limit or protection is lengthened
    hangs/                        times its progress, and saves its stacks if it hangs
    suspend/                      dumps it when it is preempted, and restores it
    accelerate                    keeps `accelerate launch` from training alone on each host
    fence                         ends a lost run that a later one has replaced
    scripts, cleanup              the site's scripts, before and after a run
    exec_socket                   accepts the connections of `tenure exec`
    linux                         the system calls beneath all this

Every live run has its own supervisor, so this package must stay light. It imports the standard
library and a few small modules of `tenure.schemas`. Only the process that exec_socket.py forks for
`tenure exec` loads any other part of the agent.
"""
