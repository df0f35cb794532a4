"""The variables that a job or a step starts with: those that --export passes, and Slurm's own."""

import os
import re
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tenure.schemas.errors import BadInput
from tenure.schemas.notation import parse_array
from tenure.schemas.system.text_files import MAX_FILE_LENGTH
from tenure.services.agent.supervisor.accounts import PLAIN_PATH
from tenure.services.slurm.job_variables import Variables, in_group, slurm_variables
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import format_counts, parse_memory
from tenure.services.slurm.options import CLUSTER, Flags, split_export
from tenure.services.slurm.resources import with_plain_flags
from tenure.services.slurm.submitting.flags import open_mode

if TYPE_CHECKING:  # A step needs none of the client, which that module loads.
    from tenure.services.slurm.submitting.layout import ComponentRequest

_ALWAYS_KEPT = ("HOME", "USER", "LOGNAME", "SHELL", "TENURE_HOME", "TENURE_URL", "TENURE_CA_FILE")
_AS_GIVEN = (
    *("ntasks-per-node", "ntasks-per-gpu", "ntasks-per-core", "ntasks-per-socket"),
    *("cpus-per-task", "cpus-per-gpu", "threads-per-core", "tres-per-task", "distribution"),
    *("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gpu-bind", "tres-bind"),
)
_MEMORY = {"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"}
_OF_THE_JOB = {"dependency": "JOB_DEPENDENCY", "export": "EXPORT_ENV"}


def exported(given: Flags) -> Variables:
    """As in Slurm, a later item overrules an earlier one, and SLURM_ variables always pass."""
    kept = (name for name in os.environ if name in _ALWAYS_KEPT or name.startswith("SLURM_"))
    srun = shutil.which("srun")
    variables = {"PATH": f"{Path(srun).parent}:{PLAIN_PATH}" if srun else PLAIN_PATH}
    variables |= {name: os.environ[name] for name in kept}
    for item in split_export(given.get("export", "")) or ["ALL"]:
        name, equals, value = item.partition("=")
        if item.upper() == "ALL":
            variables |= os.environ
        elif not name or not (equals or re.fullmatch(r"[^\W\d]\w*", name)):
            warn(
                f"{item!r} in --export is ignored: it names no variable. A comma ends a value, so "
                "set such a variable first, and export it by name."
            )
        elif equals or name in os.environ:
            variables[name] = value if equals else os.environ[name]
    return variables


def for_a_new_job(given: Flags) -> Variables:
    """If the caller is inside a job, the variables that describe that job are dropped."""
    variables = exported(given)
    if "export-file" in given:
        others = given.get("export") or "NONE"
        variables = exported({"export": others}) | _in_file(given["export-file"])
    return without_own_job(variables)


def without_own_job(variables: Variables) -> Variables:
    stale = ("SLURM_", "SLURMD_") if "SLURM_JOB_ID" in os.environ else ()
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith(stale) or os.environ.get(name) != value
    }


def from_flags(given: Flags) -> Variables:
    """The variables that repeat a flag's value, such as SLURM_CPUS_PER_TASK."""
    given = with_plain_flags(given)
    variables = {f.upper().replace("-", "_"): given[f] for f in _AS_GIVEN if f in given}
    amounts = {name: parse_memory(given[f]) for f, name in _MEMORY.items() if f in given}
    variables |= {name: str(amount) for name, amount in amounts.items() if amount}
    return slurm_variables(**variables, **({"OVERCOMMIT": 1} if "overcommit" in given else {}))


def at_submission(given: Flags, components: Sequence["ComponentRequest"]) -> Variables:
    variables = slurm_variables(
        CLUSTER_NAME=CLUSTER,
        SUBMIT_DIR=Path.cwd(),
        SUBMIT_HOST=socket.gethostname(),
        JOB_QOS="normal",
        **{name: given[flag] for flag, name in _OF_THE_JOB.items() if given.get(flag)},
    )
    if given.get("export", "").upper() == "ALL":
        del variables["SLURM_EXPORT_ENV"]
    if mode := open_mode(given):
        variables |= slurm_variables(OPEN_MODE=mode[0])
    if "array" in given:
        variables |= _of_array(given["array"])
    if len(components) > 1:
        variables |= slurm_variables(HET_SIZE=len(components))
        for group, each in enumerate(components):
            variables |= in_group(_of_component(each), group)
    return variables | _of_component(components[0])


def _of_component(component: "ComponentRequest") -> Variables:
    layout, nodes = component.layout, len(component.layout.tasks)
    variables = from_flags(component.given)
    if component.task_count(nodes):  # Lightning takes this as a sign that srun starts its workers.
        variables |= slurm_variables(NTASKS=sum(layout.tasks), NPROCS=sum(layout.tasks))
        tasks = component.task_slots(layout.tasks, layout.gpus_by_node)
    elif component.is_exclusive:  # It is as many as the hosts' CPUs allow, which only a run knows.
        return variables
    else:
        tasks = [cpus // layout.cpus_per_task for cpus in layout.cpus_by_node]
    return variables | slurm_variables(TASKS_PER_NODE=format_counts(tasks))


def _of_array(text: str) -> Variables:
    array = parse_array(text)
    ranges = (range(span.first, span.last + 1, span.step) for span in array.spans)
    indices = [end for each in ranges for end in (*each[:1], *each[-1:])]
    return slurm_variables(
        ARRAY_TASK_COUNT=array.size,
        ARRAY_TASK_MIN=min(indices, default=0),
        ARRAY_TASK_MAX=max(indices, default=0),
        ARRAY_TASK_STEP=array.spans[0].step if len(array.spans) == 1 else 1,
    )


def _in_file(name: str) -> Variables:
    """A number is an open file. A NUL ends each NAME=VALUE, as `env -0` writes them."""
    with Path(f"/dev/fd/{name}" if name.isdecimal() else name).open("rb") as file:
        data = file.read(MAX_FILE_LENGTH + 1)
    pairs = [os.fsdecode(each).partition("=") for each in data.split(b"\0") if each.strip()]
    is_in_lines = b"\0" not in data and re.search(rb"[\r\n]", data)
    is_named = all(equals and name.isprintable() and name for name, equals, _ in pairs)
    if len(data) > MAX_FILE_LENGTH or is_in_lines or not is_named:
        raise BadInput(
            f"{name} is not a list of NAME=VALUE in UTF-8, with a NUL after each. "
            "Write it with `env -0`."
        )
    return {name: value for name, _, value in pairs}
