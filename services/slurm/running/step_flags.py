"""Turns `srun`'s flags into the request for a step."""

import os
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.services.slurm.container_options import container_options
from tenure.services.slurm.notation import parse_count, parse_time_limit
from tenure.services.slurm.options import Flags, env_flags, split_flag
from tenure.services.slurm.resources import ResourceRequest, requested_resources
from tenure.services.slurm.running.allocator import SharingOptions
from tenure.services.slurm.running.gpu_binding import parse_binding
from tenure.services.slurm.running.step import StepRequest
from tenure.services.slurm.running.step_server import PlaceStep
from tenure.services.slurm.running.variables import is_host_specific
from tenure.services.slurm.submitting import environment
from tenure.services.slurm.submitting.flags import SRUN, merged, open_mode

Part = tuple[Flags, list[str]]  # flags and a command

# The flags of a step that SLURM_ variables may give, as `env_flags` reads them.
STEP_VARIABLES = "MPI_TYPE=mpi gpu-bind tres-bind distribution wait KILL_BAD_EXIT=kill-on-bad-exit"
STEP_SWITCHES = "overcommit overlap exact external-launcher"
# What `mpirun` starts on each node, in MPICH, Intel MPI and Open MPI.
MPI_DAEMONS = ("hydra_pmi_proxy", "hydra_bstrap_proxy", "orted", "prted")
MPI_KINDS = "none", "pmi2", "pmix"
MAX_GROUPS = 128


def parse_parts(words: Sequence[str]) -> list[Part]:
    """A lone `:` divides a heterogeneous step. A part with no command has that of the next."""
    runs = [list(run) for is_colon, run in groupby(words, ":".__eq__) if not is_colon]
    parts: list[Part] = []
    for given, command in reversed([SRUN.parse(each) for each in runs or [[]]]):
        if not (command or parts):
            raise BadInput("No command given to execute. Put it after the flags.")
        parts.insert(0, (given, command or parts[0][1]))
    return parts


def step_request(parts: Sequence[Part]) -> StepRequest:
    """The first part's flags decide what concerns the whole step, such as its output."""
    switches = {k: "" for k, v in env_flags("SLURM_", STEP_SWITCHES).items() if v != "0"}
    defaults = env_flags("SLURM_", STEP_VARIABLES) | switches
    defaults |= {k: v for k, v in parts[0][0].items() if k in ("export", "chdir", "overlap")}
    first, *later = (
        _request(merged(defaults, given), command, group)
        for given, command in parts
        for group in _groups(given)
    )
    if later and first.has_terminal:
        raise BadInput("--pty is for one task. Name one --het-group, and one command.")
    return replace(first, later=tuple(later))


def for_whole_job(request: StepRequest) -> StepRequest:
    """A job that `srun` submitted was sized for its step, so each part takes all of a component."""

    def whole(part: StepRequest) -> StepRequest:
        sharing = replace(part.placement.sharing, overlap=True, exact=False, skip=0, group=None)
        resources = ResourceRequest(tasks=1) if part.has_terminal else ResourceRequest()
        placement = replace(part.placement, resources=resources, sharing=sharing)
        return replace(part, placement=placement, time_limit=None)

    first, *later = map(whole, request.parts)
    return replace(first, later=tuple(later))


def _request(given: Flags, command: list[str], group: int | None) -> StepRequest:
    exported = {k: v for k, v in environment.exported(given).items() if not is_host_specific(k)}
    changed = {name: value for name, value in exported.items() if os.environ.get(name) != value}
    is_nested = "SLURM_STEP_ID" in os.environ  # It must not wait for the step that it is in.
    is_launcher = "external-launcher" in given or Path(command[0]).name in MPI_DAEMONS
    binding = "" if is_launcher else _gpu_binding(given)
    sharing = SharingOptions(
        exact="whole" not in given and ("exact" in given or "exclusive" in given),
        overlap="overlap" in given or is_nested or is_launcher,
        binds_gpus=binding != "none",
        skip=parse_count("relative", given.get("relative", "0"), least=0),
        overcommit="overcommit" in given or is_launcher,
        has_no_gpus=_asks_for_no_gpus(given),
        gpu_binding=binding,
        is_launcher=is_launcher,
        group=group,
    )
    name = given.get("job-name") or Path(command[0]).name
    source, output = given.get("input", "all"), given.get("output", "")
    return StepRequest(
        placement=PlaceStep(_resources(given), sharing, container_options(given), name=name),
        command=command,
        folder=str(Path(given.get("chdir", ".")).absolute()),
        names=list(exported),
        variables=changed | environment.from_flags(given),
        input={"all": "", "none": os.devnull}.get(source, source),
        files=(output, given.get("error", output)),
        open_mode=open_mode(given),
        label="label" in given,
        buffered="unbuffered" not in given,
        has_terminal="pty" in given,
        one_fails_all=given.get("kill-on-bad-exit", "0") != "0",
        time_limit=parse_time_limit(given.get("time", "0")),
        wait_seconds=parse_count("wait", given.get("wait", "0"), least=0),
        mpi=None if is_launcher or "pty" in given else _mpi_kind(given),
        plane=_plane(given),
        preserves_counts="preserve-env" in given,
    )


def _resources(given: Flags) -> ResourceRequest:
    wanted = requested_resources(given)
    if "pty" in given:  # Only the first task would have the terminal.
        gpus = wanted.gpus_per_node or wanted.gpus_per_task or wanted.gpus
        return ResourceRequest(tasks=1, gpus_per_node=gpus, on=wanted.on[:1], not_on=wanted.not_on)
    if "SLURM_STEP_ID" in os.environ and not (wanted.tasks_on(1) or wanted.nodes_implied()):
        return replace(wanted, tasks=parse_count("ntasks", os.environ.get("SLURM_NTASKS", "1")))
    is_sized = wanted.tasks_on(1) or wanted.nodes_implied() or wanted.gpus or wanted.tasks_per_gpu
    is_elsewhere = wanted.not_on or given.keys() & {"relative", "jobid"}
    if is_sized or is_elsewhere or "SLURM_HET_SIZE" in os.environ:
        return wanted
    return _with_tasks_of_variables(wanted)


def _with_tasks_of_variables(wanted: ResourceRequest) -> ResourceRequest:
    """They have the job's own counts, unless its script has set others."""
    counts = env_flags("SLURM_", "ntasks ntasks-per-node")
    if "ntasks" in counts:
        return replace(wanted, tasks=parse_count("ntasks", counts["ntasks"]))
    per_node = parse_count("ntasks-per-node", counts.get("ntasks-per-node", "0"), least=0)
    return replace(wanted, tasks_per_node=per_node)


def _asks_for_no_gpus(given: Flags) -> bool:
    counts = [given[flag] for flag in ("gpus", "gpus-per-node", "gpus-per-task") if flag in given]
    counts += [each for each in split_flag(given, "gres") if re.search("(?i)gpu|^none$", each)]
    return bool(counts) and all(re.fullmatch("(?i)none|(.*[:=])?0+", each) for each in counts)


def _gpu_binding(given: Flags) -> str:
    for each in given.get("tres-bind", "").split("+"):
        if found := re.fullmatch("(?:gres[/:])?gpu:(.*)", each):
            return parse_binding(found[1])
    return parse_binding(given.get("gpu-bind", ""))


def _groups(given: Flags) -> Sequence[int | None]:
    groups: list[int] = []
    for span in given["het-group"].strip("[]").split(",") if "het-group" in given else ():
        first, last = (parse_count("het-group", span.split("-", 1)[at], least=0) for at in (0, -1))
        if not first <= last < MAX_GROUPS:
            raise BadInput(f"--het-group is {given['het-group']!r}. Write it like 1 or 0-2.")
        groups += range(first, last + 1)
    return sorted(set(groups)) or (None,)


def _mpi_kind(given: Flags) -> str:
    """Empty unless --mpi names one. Both protocols are served for all but `none`."""
    kind = re.sub("_v[0-9]$", "", given.get("mpi", ""))
    if kind and kind not in MPI_KINDS:
        raise BadInput(f"--mpi is {kind!r}. Use {', '.join(MPI_KINDS)}, or leave it out.")
    return kind


def _plane(given: Flags) -> int:
    """Only the first field of --distribution counts: the others are about sockets and cores."""
    text = given.get("distribution", "")
    kind, _, size = re.split("[:,]", text.lower())[0].partition("=")
    if kind == "plane":
        return parse_count("distribution", size or os.environ.get("SLURM_DIST_PLANESIZE", ""))
    if kind not in ("", "*", "block", "cyclic", "pack", "nopack"):
        raise BadInput(f"--distribution={text} is not supported. Use block, cyclic or plane=N.")
    return int(kind == "cyclic")
