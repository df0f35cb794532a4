"""The commands for batch jobs.

    submit, run   queue a job, with options from `job_flags` and `job_file`
    status        jobs, job and why
    logs          a job's output
    control       cancel, hold, release, requeue, change and wait

`tenure submit` is on every job's path, so it imports as little as it can. A test checks that.
"""
