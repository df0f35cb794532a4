"""The SLURM_ variables that only a running job, step or task can know."""

import os
from collections.abc import Collection, Sequence

from tenure.schemas.host_lists import expand_hosts
from tenure.services.agent.runs.slurm_steps import GPUS_VARIABLE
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
}


def of_job() -> Variables:
    """These come from the TENURE_ variables that every run has."""
    env, job = os.environ, own_slurm_id()
    nodes, restarts = compress_hosts(env["TENURE_HOSTS"].split(",")), int(env["TENURE_RUN"]) - 1
    variables = {name: env[source] for name, source in _RENAMED.items() if env.get(source)}
    variables |= _slurm_variables(JOB_ID=job, JOBID=job, JOB_NODELIST=nodes, NODELIST=nodes)
    variables |= _slurm_variables(JOB_UID=os.getuid(), JOB_GID=os.getgid())
    if gpus := _host_indices():
        variables |= _slurm_variables(JOB_GPUS=",".join(gpus))
    return variables | (_slurm_variables(RESTART_COUNT=restarts) if restarts else {})


def of_group(variables: Variables, group: int, groups: Collection[int]) -> Variables:
    """In a heterogeneous job, the job's variables as a task of that component sees them.

    The list of nodes covers all of the step's `groups`, so that its tasks agree on the first.
    """
    if "SLURM_JOB_NODELIST_HET_GROUP_0" not in variables:
        return variables
    own = {name: v for name, v in variables.items() if f"{name}_HET_GROUP_0" not in variables}
    suffix = f"_HET_GROUP_{group}"
    own |= {name.removesuffix(suffix): v for name, v in variables.items() if name.endswith(suffix)}
    lists = ",".join(variables[f"SLURM_JOB_NODELIST_HET_GROUP_{each}"] for each in sorted(groups))
    hosts = expand_hosts(lists)
    nodes = compress_hosts(hosts)
    return own | _slurm_variables(JOB_NODELIST=nodes, NODELIST=nodes, JOB_NUM_NODES=len(hosts))


def of_step(
    number: int, hosts: Sequence[str], tasks: Sequence[int], preserves_counts: bool
) -> Variables:
    own = _slurm_variables(
        STEP_ID=number,
        STEPID=number,
        STEP_NODELIST=compress_hosts(hosts),
        STEP_NUM_NODES=len(hosts),
        STEP_NUM_TASKS=sum(tasks),
        STEP_TASKS_PER_NODE=format_counts(tasks),
    )
    counts = _slurm_variables(
        NNODES=len(hosts), NTASKS=sum(tasks), NPROCS=sum(tasks), TASKS_PER_NODE=format_counts(tasks)
    )
    return own if preserves_counts else own | counts


def of_step_on_host(cpus: int, gpus: Sequence[int] | None) -> Variables:
    """`gpus` are indices into the job's GPUs on this host, and None is all of them."""
    listed = ",".join(_chosen(_host_indices(), gpus))
    values = {"CPUS_ON_NODE": cpus, "STEP_GPUS": listed}
    return _slurm_variables(**{name: value for name, value in values.items() if value})


def of_task(node: int, ranks: Sequence[int], rank: int, gpus: Sequence[int] | None) -> Variables:
    """`gpus` are indices into the job's GPUs on this host, and None is all of them."""
    variables = _slurm_variables(NODEID=node, PROCID=rank, LOCALID=ranks.index(rank))
    variables |= _slurm_variables(GTIDS=",".join(map(str, ranks)))
    variables["SLURMD_NODENAME"] = os.environ["TENURE_HOST"]
    for name in filter(os.environ.get, VISIBLE):
        ids = _chosen(os.environ[name].split(","), gpus)
        variables |= {name: ",".join(ids)} | _slurm_variables(GPUS_ON_NODE=len(ids))
    return variables


def is_host_specific(name: str) -> bool:
    """Such a variable must not follow a step from one host to another."""
    is_the_users = name in ("TENURE_HOME", "TENURE_URL", "TENURE_CA_FILE", "TENURE_STOP_SIGNAL")
    return name.endswith("_VISIBLE_DEVICES") or (
        name.startswith(("TENURE_", "CUDA_MPS_")) and not is_the_users
    )


def _host_indices() -> list[str]:
    """The host's own numbers for the job's GPUs. An agent of 0.1.0 does not give them."""
    listed = os.environ.get(GPUS_VARIABLE, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return listed.split(",") if listed else []


def _chosen(ids: list[str], gpus: Sequence[int] | None) -> list[str]:
    return ids if gpus is None else [ids[gpu] for gpu in gpus if gpu < len(ids)]


def _slurm_variables(**values: object) -> Variables:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}
