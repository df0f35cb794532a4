"""Suspending: CRIU dumps a preempted run to an *image*, and the job's next run restores that.

    supervisor ──> init ──> reaper ──> parent ──> ranks       in namespaces of the run's own
                            └──────── the image ────────┘

CRIU works from inside those namespaces, so an image holds no mounts, and fits any like host.

    suspender    the steps of a dump and of a restore, and what follows when one fails. Start here
    namespace    the namespaces, and the three small processes above the ranks
    criu         CRIU's command lines
    capabilities the check that an image gives another account's job none
    images       the folder of images, and their digests
    links        the hard links that a dump leaves among a job's files
    gpus         what a run's GPUs need around a dump and a restore, which cuda_state does
    shell_steps  what a shell must do around a dump and a restore
    errors       why a dump or a restore failed
"""
