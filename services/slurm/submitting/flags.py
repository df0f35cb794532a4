"""Every flag of `sbatch` and `srun`, and what becomes of it."""

from tenure.schemas.errors import BadInput
from tenure.services.slurm.options import (
    ONE_CLUSTER,
    Given,
    Options,
    flags,
    from_variables,
)

_NO_PINNING = "tasks are not pinned to cores, sockets or memory"
_JOB = [
    *flags("J/job-name= A/account= p/partition= t/time= time-min= comment= wckey= D/chdir="),
    *flags("N/nodes= n/ntasks= ntasks-per-node= tasks-per-node= ntasks-per-gpu= mincpus="),
    *flags("c/cpus-per-task= cpus-per-gpu= mem= mem-per-cpu= mem-per-gpu= exclusive?"),
    *flags("G/gpus= gpus-per-node= gpus-per-task= gres= C/constraint= w/nodelist= x/exclude="),
    *flags("i/input= o/output= e/error= open-mode= export= signal= d/dependency= H/hold"),
    *flags("nice? priority= test-only Q/quiet v/verbose"),
    *flags("q/qos=", ignored="budgets decide who goes first", unless="normal"),
    *flags("mail-type= mail-user=", ignored="Tenure sends no mail", unless="none"),
    *ONE_CLUSTER,
    *flags("m/distribution=", ignored="tasks fill each node in turn", unless="block block:block"),
    *flags("gpu-bind=", ignored="only --gpus-per-task or --ntasks-per-gpu binds", unless="none"),
    *flags("hint= threads-per-core= ntasks-per-core= ntasks-per-socket=", ignored=_NO_PINNING),
    *flags("sockets-per-node= cores-per-socket= B/extra-node-info= mem-bind=", ignored=_NO_PINNING),
    *flags("S/core-spec= thread-spec= gres-flags=", ignored=_NO_PINNING),
    *flags("switches= contiguous spread-job network= prefer=", ignored="Tenure places the job"),
    *flags("use-min-nodes", ignored="a job always gets the fewest nodes that it asks for"),
    *flags("s/oversubscribe O/overcommit", ignored="no CPU is given to two jobs"),
    *flags("tmp=", ignored="disk space is not scheduled"),
    *flags("cpu-freq= gpu-freq= power= reboot delay-boot=", ignored="hosts are left as they are"),
    *flags("acctg-freq= profile=", ignored="`tenure usage` shows what a job used"),
    *flags("propagate?", ignored="a job has its host's ulimits"),
    *flags("k/no-kill?", ignored="a gang stops if it loses a host", unless="off"),
    *flags("b/begin= deadline=", refused="jobs have no dates. Use --hold, or cron", unless="now"),
    *flags("reservation=", refused="reservations are the scheduler's own. Leave it out"),
    *flags("L/licenses= bb= bbf=", refused="only hosts' resources are scheduled. Leave it out"),
    *flags("gpus-per-socket=", refused="sockets are not scheduled. Use --gpus-per-node"),
    *flags("F/nodefile=", refused="files of nodes are not read. Use --nodelist"),
    *flags("uid= gid=", refused="a job runs as its token's user. Use that user's token"),
    *flags(
        "container= container-image= container-mounts= container-workdir= container-name=",
        refused="use `tenure submit --image`, or call the container's runtime in the script",
    ),
]

SBATCH = Options(
    "sbatch [FLAGS] [SCRIPT [ARGUMENT...]]",
    _JOB,
    flags("a/array= wrap= parsable W/wait requeue no-requeue ignore-pbs"),
    flags("kill-on-invalid-dep=", ignored="such a job is always cancelled", unless="yes"),
    flags("wait-all-nodes=", ignored="srun waits for each node as it needs it", unless="0"),
    flags("get-user-env?", ignored="use --export, or #!/bin/bash -l"),
    flags("export-file=", refused="files of variables are not read. Use --export"),
    same="tasks-per-node=ntasks-per-node",
)

SRUN = Options(
    "srun [FLAGS] COMMAND [ARGUMENT...]",
    _JOB,
    flags("l/label u/unbuffered pty jobid= overlap exact whole r/relative= K/kill-on-bad-exit?"),
    flags("cpu-bind= cpu_bind= accel-bind=", ignored=_NO_PINNING, unless="q quiet no none"),
    flags("mpi=", ignored="there is no PMI server, so MPI's ranks will not meet", unless="none"),
    flags("W/wait=", ignored="it waits for all tasks. See --kill-on-bad-exit", unless="0"),
    flags("X/disable-status quit-on-interrupt", ignored="Ctrl-C always goes to the tasks"),
    flags("E/preserve-env", ignored="tasks are told of their own step"),
    flags("I/immediate?", refused="a job waits for its turn. See --test-only"),
    flags("x11?", refused="X11 is not forwarded. `tenure shell` forwards ports"),
    flags("multi-prog het-group= bcast?", refused="use one command that reads SLURM_PROCID"),
    flags("prolog= epilog= task-prolog= task-epilog=", refused="put it in the command"),
    same="tasks-per-node=ntasks-per-node cpu_bind=cpu-bind",
)

_VARIABLES = (
    "account partition qos job-name constraint export exclusive signal wckey open-mode gres gpus "
    "gpus-per-node gpus-per-task cpus-per-gpu mem-per-cpu mem-per-gpu reservation clusters "
    "TIMELIMIT=time MEM_PER_NODE=mem ARRAY_INX=array requeue no-requeue wait input output error"
)
# Of each of these sets, the flag that is given last replaces the others.
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})


def sbatch_variables() -> Given:
    return from_variables("SBATCH_", _VARIABLES)


def srun_variables() -> Given:
    return from_variables("SLURM_", "account partition qos TIMELIMIT=time")


def open_mode(given: Given) -> str:
    if (mode := given.get("open-mode", "")) not in ("", "append", "truncate"):
        raise BadInput(f"--open-mode is {mode!r}. Use append or truncate.")
    return mode


def merged(*layers: Given) -> Given:
    """Each layer overrules those before it."""
    result: Given = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        for rival in next((rivals for rivals in _RIVALS if name in rivals), ()):
            result.pop(rival, None)
        result[name] = value
    return result
