"""The pure core: state, time and events go in; decisions and a time to wake come out.

Start reading at `core.py`, whose `cycle` lists everything that the scheduler does, in order.

    handlers/     the decisions that each kind of event leads to
    queue/        which waiting job goes next, and the steps of the cycle that start jobs
    placement/    where a job fits, and which runs are cheapest to preempt for it
    preemption/   which runs a job may preempt, and the reservation that it gets for their GPUs
    runs/         what happens when a run exits, idles, hangs, or reaches its time limit
    hosts/        joining and leaving, drains, and the repair of sick hosts
    autoscaling/  pools that grow and shrink
    explain/      the answers to `tenure why`, from the same searches that the cycle makes
    caps          the limits that a budget may set on its subtree
    tuning        every number that the policy depends on
"""
