"""The SLURM_ variables that only a running job, step or task can know."""

import os
from collections.abc import Sequence

from tenure.services.slurm.notation import compress_hosts, format_counts, own_slurm_id

Variables = dict[str, str]

VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_RENAMED = {
    "SLURM_JOB_NAME": "TENURE_JOB_NAME",
    "SLURM_JOB_USER": "TENURE_JOB_USER",
    "SLURM_JOB_ACCOUNT": "TENURE_JOB_BUDGET",
    "SLURM_ARRAY_JOB_ID": "TENURE_ARRAY_ID",
    "SLURM_ARRAY_TASK_ID": "TENURE_ARRAY_INDEX",
    "SLURM_LAUNCH_NODE_IPADDR": "TENURE_RENDEZVOUS_ADDRESS",
    "SLURM_JOB_GPUS": "CUDA_VISIBLE_DEVICES",
}


def of_job() -> Variables:
    """These come from the TENURE_ variables that every run has."""
    env, job = os.environ, own_slurm_id()
    nodes, restarts = compress_hosts(env["TENURE_HOSTS"].split(",")), int(env["TENURE_RUN"]) - 1
    variables = {name: env[source] for name, source in _RENAMED.items() if env.get(source)}
    variables |= _slurm_variables(JOB_ID=job, JOBID=job, JOB_NODELIST=nodes, NODELIST=nodes)
    variables |= _slurm_variables(JOB_UID=os.getuid(), JOB_GID=os.getgid())
    return variables | (_slurm_variables(RESTART_COUNT=restarts) if restarts else {})


def of_step(number: int, hosts: Sequence[str], tasks: Sequence[int]) -> Variables:
    return _slurm_variables(
        STEP_ID=number,
        STEPID=number,
        STEP_NODELIST=compress_hosts(hosts),
        STEP_NUM_NODES=len(hosts),
        NNODES=len(hosts),
        STEP_NUM_TASKS=sum(tasks),
        NTASKS=sum(tasks),
        NPROCS=sum(tasks),
        STEP_TASKS_PER_NODE=format_counts(tasks),
        TASKS_PER_NODE=format_counts(tasks),
    )


def of_task(node: int, ranks: Sequence[int], rank: int, gpus: Sequence[int] | None) -> Variables:
    """`gpus` are indices into the job's GPUs on this host, and None is all of them."""
    variables = _slurm_variables(NODEID=node, PROCID=rank, LOCALID=rank - ranks[0])
    variables |= _slurm_variables(GTIDS=",".join(map(str, ranks)))
    variables["SLURMD_NODENAME"] = os.environ["TENURE_HOST"]
    for name in filter(os.environ.get, VISIBLE):
        ids = os.environ[name].split(",")
        ids = ids if gpus is None else [ids[gpu] for gpu in gpus if gpu < len(ids)]
        variables |= {name: ",".join(ids)} | _slurm_variables(GPUS_ON_NODE=len(ids))
    return variables


def is_host_specific(name: str) -> bool:
    """Such a variable must not follow a step from one host to another."""
    is_the_users = name in ("TENURE_HOME", "TENURE_URL", "TENURE_CA_FILE", "TENURE_STOP_SIGNAL")
    return name.endswith("_VISIBLE_DEVICES") or (
        name.startswith(("TENURE_", "CUDA_MPS_")) and not is_the_users
    )


def _slurm_variables(**values: object) -> Variables:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}
