"""Slurm's commands, which translate Slurm's flags and output to and from Tenure's client.

    main, install     run one command; write the scripts that put the commands on PATH
    commands/         a module for each command. Start reading at commands/sbatch.py
    submitting/       from flags and `#SBATCH` lines to a submission
    plan              what a submission carries for the job's main process
    running/          that main process, and `srun`'s steps and tasks
    listing/          jobs and hosts in Slurm's words and columns
    job_control       what `scontrol` and `scancel --signal` do to jobs

The other modules read Slurm's notations: options, resources, job_ids and notation.
"""
