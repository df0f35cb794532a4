"""The SLURM_ variables of a job that has started, for its script or for `salloc`'s command.

Those that flags decide come from `submitting/environment`. The rest tell what the job holds.
"""

import os
from collections.abc import Mapping, Sequence

from tenure.schemas.http.jobs import JobSummary
from tenure.services.slurm.components import Component
from tenure.services.slurm.notation import compress_hosts, format_counts

Variables = dict[str, str]

# Each component of a heterogeneous job repeats these, though here they are the whole job's.
_SHARED = ("JOB_ID", "JOBID", "JOB_NAME", "JOB_ACCOUNT", "JOB_PARTITION", "JOB_QOS")


def slurm_variables(**values: object) -> Variables:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def in_group(variables: Mapping[str, str], group: int) -> Variables:
    return {f"{name}_HET_GROUP_{group}": value for name, value in variables.items()}


def of_current_terms(job: JobSummary | None) -> Variables:
    """These may have changed while the job waited."""
    if job is None or job.started is None:
        return {}
    end = {"JOB_END_TIME": int(job.started + job.time_limit)} if job.time_limit else {}
    return slurm_variables(JOB_PARTITION=job.pool, JOB_START_TIME=int(job.started), **end)


def with_grant(known: Mapping[str, str], components: Sequence[Component]) -> Variables:
    """In a heterogeneous job, a variable that names no group is about the first."""
    first = components[0]
    variables = {**known, **_of_component(known, first, "")}
    variables |= slurm_variables(CPUS_ON_NODE=first.layout.cpus)
    # MPICH's mpirun would give every rank its own host's CUDA_VISIBLE_DEVICES. Its daemons are
    # started by srun, and so already have all its other variables.
    variables["HYDRA_ENV"] = os.environ.get("HYDRA_ENV", "none")
    if len(components) > 1:
        shared = {name: v for name, v in known.items() if name.removeprefix("SLURM_") in _SHARED}
        for group, each in enumerate(components):
            variables |= in_group(shared | _of_component(known, each, f"_HET_GROUP_{group}"), group)
    return variables


def _of_component(known: Mapping[str, str], component: Component, suffix: str) -> Variables:
    layout, hosts = component.layout, compress_hosts(component.hosts)
    variables = slurm_variables(JOB_NODELIST=hosts, NODELIST=hosts)
    variables |= slurm_variables(NNODES=len(layout.tasks), JOB_NUM_NODES=len(layout.tasks))
    variables |= slurm_variables(JOB_CPUS_PER_NODE=format_counts(layout.cpus_by_node))
    if f"SLURM_TASKS_PER_NODE{suffix}" not in known:  # It has whole hosts, and names no tasks.
        tasks = (max(1, cpus // layout.cpus_per_task) for cpus in layout.cpus_by_node)
        variables |= slurm_variables(TASKS_PER_NODE=format_counts(tasks))
    if component.memory and not any(f"SLURM_MEM_PER_{x}{suffix}" in known for x in ("CPU", "GPU")):
        variables |= slurm_variables(MEM_PER_NODE=component.memory)
    return variables
