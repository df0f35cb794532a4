"""The commands, by subject. `main.SECTIONS` says which module has each.

    jobs/          submit, run, jobs, job, why, logs, wait, cancel, hold, release, requeue, change
    interactive/   shell, exec, forward
    budgets/       budgets, budget, people, apply, seed
    reports        usage, report
    hosts          hosts, pools, drain, undrain, reclaim
    access         login, logout, token, dashboard
    install        slurm, completion
    cluster/       up, serve, agent, rebuild
    demo/, doctor/
    journal/       decisions, audit
    simulation/    workload, import, simulate, compare, stability

`arguments` and `runtime_flags` hold the arguments that several subjects share.
"""
