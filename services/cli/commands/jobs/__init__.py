"""The commands for batch jobs.

    submit, run   queue a job; `submitting` has what they share, and `job_flags` the options
    status        jobs, job and why
    logs          a job's output
    control       cancel, hold, release, requeue, change and wait

`tenure submit` is on every job's path, so it imports as little as it can. A test checks that.
"""
