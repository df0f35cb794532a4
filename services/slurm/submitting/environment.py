"""The variables that a job or a step starts with: those that --export passes, and Slurm's own."""

import os
import shutil
import socket
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import parse_array
from tenure.services.agent.supervisor.accounts import PLAIN_PATH
from tenure.services.slurm.notation import format_counts, parse_memory
from tenure.services.slurm.options import CLUSTER, Flags, split_flag
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import ResourceRequest
from tenure.services.slurm.submitting.flags import open_mode

_ALWAYS_KEPT = ("HOME", "USER", "LOGNAME", "SHELL", "TENURE_HOME", "TENURE_URL", "TENURE_CA_FILE")
_AS_GIVEN = (
    *("ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"),
    *("gpus", "gpus-per-node", "gpus-per-task"),
)
_MEMORY = {"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"}


def exported(given: Flags) -> dict[str, str]:
    items = split_flag(given, "export") or ["ALL"]
    if "ALL" in map(str.upper, items):
        variables = dict(os.environ)
    else:
        kept = {name: os.environ[name] for name in (*_ALWAYS_KEPT, *items) if name in os.environ}
        srun = shutil.which("srun")
        variables = {"PATH": f"{Path(srun).parent}:{PLAIN_PATH}" if srun else PLAIN_PATH} | kept
    return variables | dict(item.split("=", 1) for item in items if "=" in item[1:])


def for_a_new_job(given: Flags) -> dict[str, str]:
    """If the caller is inside a job, the variables that describe that job are dropped."""
    stale = ("SLURM_", "SLURMD_") if "SLURM_JOB_ID" in os.environ else ()
    return {name: value for name, value in exported(given).items() if not name.startswith(stale)}


def from_flags(given: Flags) -> dict[str, str]:
    """The variables that repeat a flag's value, such as SLURM_CPUS_PER_TASK."""
    variables = {f.upper().replace("-", "_"): given[f] for f in _AS_GIVEN if f in given}
    variables |= {name: str(parse_memory(given[f])) for f, name in _MEMORY.items() if f in given}
    return {f"SLURM_{name}": value for name, value in variables.items()}


def at_submission(given: Flags, wanted: ResourceRequest, layout: TaskLayout) -> dict[str, str]:
    nodes = len(layout.tasks)
    variables: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER,
        "SUBMIT_DIR": Path.cwd(),
        "SUBMIT_HOST": socket.gethostname(),
        "JOB_QOS": "normal",
        "NNODES": nodes,
        "JOB_NUM_NODES": nodes,
        "TASKS_PER_NODE": format_counts(layout.tasks),
        "CPUS_ON_NODE": layout.cpus,
        "JOB_CPUS_PER_NODE": format_counts([layout.cpus] * nodes),
    }
    if wanted.tasks_on(nodes):  # Lightning takes this one as a sign that srun starts its workers.
        variables["NTASKS"] = variables["NPROCS"] = sum(layout.tasks)
    if mode := open_mode(given):
        variables["OPEN_MODE"] = mode[0]
    if "array" in given:
        array = parse_array(given["array"])
        if not all(span.step for span in array.spans):
            raise BadInput(f"--array={given['array']} has a step of 0. Write it like 0-98:2.")
        ranges = (range(span.first, span.last + 1, span.step) for span in array.spans)
        indices = [end for each in ranges for end in (*each[:1], *each[-1:])]
        variables |= {
            "ARRAY_TASK_COUNT": array.size,
            "ARRAY_TASK_MIN": min(indices, default=0),
            "ARRAY_TASK_MAX": max(indices, default=0),
            "ARRAY_TASK_STEP": array.spans[0].step if len(array.spans) == 1 else 1,
        }
    return from_flags(given) | {f"SLURM_{name}": str(value) for name, value in variables.items()}
