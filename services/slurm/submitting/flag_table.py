"""Every flag of `sbatch`, `srun` and `salloc`, and what becomes of it here.

The parsers, `--help` and the manual's list are all made from `TABLE`.
"""

from enum import StrEnum
from typing import NamedTuple

from tenure.services.slurm.options import CLUSTER, SlurmFlag, flags

ALL = "sbatch srun salloc"


class Treatment(StrEnum):
    HONOURED = "Honoured"
    QUIET = "Taken quietly"  # It would change nothing that the job can see.
    WARNED = "Ignored with a warning"  # The job's result is the same, but its owner may care.
    REFUSED = "Refused"  # The job's result would differ.


class Row(NamedTuple):
    """`specs` are as `flags` takes them. With a value in `unless`, a flag is taken quietly."""

    specs: str
    text: str
    commands: str = ALL
    unless: str = ""


# fmt: off
_HONOURED = [
    Row("A/account=", "the budget"),
    Row("p/partition=", "the pools. With none, any that fits"),
    Row("J/job-name= comment= wckey=", "the job's name and notes"),
    Row("t/time=", "the time limit and, up to its pools' lowest cap, the minimum runtime"),
    Row("time-min=", "the minimum runtime, if you want less than `--time`"),
    Row("N/nodes= n/ntasks= ntasks-per-node= tasks-per-node= ntasks-per-gpu=",
        "the nodes and tasks. A range of nodes gets the fewest that hold the tasks"),
    Row("c/cpus-per-task= cpus-per-gpu= mincpus=", "the CPUs"),
    Row("O/overcommit", "a node's tasks share the CPUs of one"),
    Row("sockets-per-node= cores-per-socket= threads-per-core= B/extra-node-info= hint=",
        "with `--nodes` and no count of tasks, their product is each node's tasks. A hint "
        "against threads counts as one"),
    Row("mem= mem-per-cpu= mem-per-gpu=", "the memory. `--mem=0` is all that the job may have"),
    Row("G/gpus= gpus-per-node= gpus-per-task= gpus-per-socket= gres= tres-per-task=",
        "the GPUs and their model. Any other generic resource is a device"),
    Row("exclusive?", "whole hosts, with all their GPUs, CPUs and memory"),
    Row("C/constraint=", "hosts' labels or GPU models, with `&`, `|`, `!` and brackets"),
    Row("w/nodelist= F/nodefile= x/exclude=", "the hosts to use, or to avoid"),
    Row("b/begin=", "the earliest start"),
    Row("d/dependency=", "`after`, `afterok`, `afterany`, `afternotok` and `singleton`. "
        "`aftercorr` waits for the whole array"),
    Row("H/hold", "it waits for `scontrol release`"),
    Row("nice? priority=", "the priority, which orders only your own jobs"),
    Row("mail-type= mail-user=", "notifications"),
    Row("signal=", "a signal before the time limit, and at a preemption"),
    Row("D/chdir= Q/quiet", "as in Slurm"),
    Row("i/input= o/output= e/error= open-mode= export= test-only", "as in Slurm", "sbatch srun"),
    Row("a/array= wrap= parsable W/wait export-file=", "as in Slurm", "sbatch"),
    Row("requeue? no-requeue", "whether it runs again after a preemption", "sbatch"),
    Row("I/immediate?", "it gives up if the job does not start in time", "srun salloc"),
    Row("no-shell K/kill-command?", "as in Slurm", "salloc"),
    Row("l/label u/unbuffered pty? jobid= overlap exact whole r/relative= K/kill-on-bad-exit? "
        "W/wait= het-group= E/preserve-env", "as in Slurm", "srun"),
    Row("mpi=", "how MPI's ranks find one another", "srun"),
    Row("m/distribution= gpu-bind= tres-bind=", "where a step's tasks go, and which GPUs each has"),
    Row("container-image= container-mounts= container-workdir= container-name= container-env= "
        "container-mount-home no-container-mount-home container-remap-root "
        "no-container-remap-root container-entrypoint no-container-entrypoint "
        "container-entrypoint-log container-writable container-readonly",
        "Pyxis's flags: it runs in that image"),
]
_QUIET = [
    Row("q/qos=", "budgets decide who goes first"),
    Row("ntasks-per-core= ntasks-per-socket= mem-bind= gres-flags= S/core-spec= thread-spec=",
        "a job's cores and memory are chosen near its GPUs, and its tasks share them"),
    Row("cpu-bind= cpu_bind= accel-bind=", "a job's tasks share its cores", "srun"),
    Row("switches= contiguous spread-job network= prefer= use-min-nodes segment= spread-segments "
        "consolidate-segments", "a gang is placed under the fewest switches"),
    Row("s/oversubscribe", "no CPU is given to two jobs"),
    Row("acctg-freq= profile=", "every job's use is measured"),
    Row("v/verbose extra= mcs-label= stepmgr resv-ports? delay-boot= cluster-constraint= "
        "mem-update= oom-kill-step?", "they tune Slurm's own programs"),
    Row("wait-all-nodes=", "`srun` waits for each node as it needs it", "sbatch salloc"),
    Row("get-user-env?", "a job has your environment, unless `--export` says less", "sbatch"),
    Row("ignore-pbs", "`#PBS` lines are never read", "sbatch"),
    Row("bell no-bell", "no bell is rung", "salloc"),
    Row("X/disable-status quit-on-interrupt", "Ctrl-C always goes to the tasks", "srun"),
    Row("msg-timeout= slurmd-debug= T/threads= treewidth= compress? send-libs? bcast-exclude= "
        "external-launcher", "they tune Slurm's own programs", "srun"),
]
_WARNED = [
    Row("M/clusters= cluster=", "there is one cluster", unless=f"all {CLUSTER} -1"),
    Row("reservation=", "there are no named reservations, so the job waits for its turn"),
    Row("L/licenses= resources=", "licences are not counted"),
    Row("tmp=", "disk space is not scheduled", unless="0"),
    Row("cpu-freq= gpu-freq= power= reboot", "hosts are left as they are"),
    Row("k/no-kill?", "a gang stops if it loses a host", unless="off"),
    Row("propagate?", "a job has its host's ulimits", "sbatch srun", unless="none"),
    Row("kill-on-invalid-dep=", "such a job is always cancelled", "sbatch", unless="yes"),
    Row("batch=", "the script runs on the job's first node", "sbatch"),
    Row("bcast?", "the program must be at the same path on every node", "srun"),
]
_REFUSED = [
    Row("deadline=", "a job waits until it starts. Cancel it when it is too late"),
    Row("bb= bbf=", "there are no burst buffers. Copy the files in the script"),
    Row("container= container-id= runtime=", "bundles are not run. Use --container-image"),
    Row("container-save=", "a container is not saved. Build the image beforehand"),
    Row("uid= gid=", "a job runs as its token's user. Use that user's token"),
    Row("x11?", "X11 is not forwarded. `tenure shell` forwards ports"),
    Row("multi-prog", "use one command that reads SLURM_PROCID", "srun"),
    Row("prolog= epilog= task-prolog= task-epilog=", "put it in the command", "srun", "none"),
    Row("Z/no-allocate", "every task runs in a job. Leave it out", "srun"),
    Row("async wait-for-children ignore-signals=", "use the shell's &, wait and trap", "srun"),
]
# fmt: on
TABLE = dict(zip(Treatment, (_HONOURED, _QUIET, _WARNED, _REFUSED), strict=True))

# Other spellings, and the flags that they stand for.
SYNONYMS = "tasks-per-node=ntasks-per-node cpu_bind=cpu-bind cluster=clusters"


def flags_of(command: str) -> list[SlurmFlag]:
    return [
        flag
        for treatment, rows in TABLE.items()
        for row in rows
        if command in row.commands.split()
        for flag in flags(
            row.specs,
            quiet=row.text if treatment is Treatment.QUIET else "",
            ignored=row.text if treatment is Treatment.WARNED else "",
            refused=row.text if treatment is Treatment.REFUSED else "",
            unless=row.unless,
        )
    ]
