"""Slurm's commands, which translate Slurm's flags and output to and from Tenure's client.

    main, install     run one command; write the scripts that put the commands on PATH
    commands/         a module for each command. Start reading at commands/sbatch.py
    submitting/       from flags and `#SBATCH` lines to a submission
    plan              what a submission carries for the job's main process
    components        what a job holds, and job_variables: how it is told
    running/          the job's main process, and `srun`'s steps and tasks
    container_options Pyxis's flags
    nextflow          how a task of Nextflow's survives a preemption
    holding           keeps a job for as long as its `salloc` lives
    step_records      what a job says of its steps, for `sacct`
    listing/          jobs, steps, hosts and budgets in Slurm's words and columns
    job_control       what `scontrol` and `scancel --signal` do to jobs

The other modules read Slurm's notations: options, resources, job_ids, file_patterns and notation.
"""
