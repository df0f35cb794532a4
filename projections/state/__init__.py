"""The state of a cluster, as a fold of the journal's decisions.

`transitions.apply` is the only thing that changes it, for the leader, the API, the audit and the
simulator alike. Nothing here decides anything, does I/O, or reads a clock.

    cluster            everything, with its indexes. Start reading here.
    jobs, hosts        one job with its run or reservation; one host with its health
    pool               a pool's queues, runs and reservations, and its fair-share ledger
    queue, slots       how a pool indexes its waiting jobs, and its free GPUs
    snapshot_state     the part of all this that a snapshot stores
"""
