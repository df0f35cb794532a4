"""Every option of a job. The flags, job files, the client, the API and trace.csv follow from these.

A declaration is one line of a `TypedDict`, so that type checkers know the client's keywords:

    name: Annotated[what Python may pass, Option(kind, where it is stored, help, ...)]

Its class decides its heading in `--help`, and whether `tenure change` can change it.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from math import inf
from os import PathLike
from typing import Annotated, Any, TypedDict

from tenure.schemas.endpoints import format_named_port, parse_named_port
from tenure.schemas.jobs import Suspend
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_RETRIES
from tenure.schemas.needs import Packing
from tenure.schemas.notation import JobId, format_device, parse_device, parse_signal
from tenure.schemas.notifications import NotifyOn, parse_address, parse_event
from tenure.schemas.options.kinds import (
    LARGEST,
    MAX_PATH_LENGTH,
    Amount,
    ArrayIndices,
    Assignments,
    Choice,
    Folder,
    GpuPart,
    GpuTotal,
    JobReference,
    ListOf,
    Matching,
    MountText,
    Notation,
    OptionalText,
    PlainText,
    Seconds,
    Size,
    Switch,
    TimeAhead,
    Variables,
    WholeNumber,
)
from tenure.schemas.options.option import Option, options_of
from tenure.schemas.options.roles import RoleTables
from tenure.schemas.secrets import MAX_SECRETS_PER_JOB, parse_secret_name

Duration = float | str | timedelta
Texts = str | Iterable[str]
JobIds = JobId | Iterable[JobId]
AnyPath = str | PathLike[str]

_NAMES = ListOf(PlainText(), commas=True)
_JOBS = ListOf(JobReference(), commas=True)
_OUTPUT_PATH = Matching(
    "(?:[^%]|%[0-9]{0,2}[jAarNnxu%])*",
    "a path in which each % stands for something. Use %j job, %A array, %a index, %r run, "
    "%N host, %n host rank, %x name, %u user, or %% for itself.",
)
_IMAGE = Matching(r"(?!-)[^\0-\x1f\x7f]+", "an image. Give a name such as ubuntu:24.04, or a path.")
_RUNTIME = Matching("docker|podman|apptainer", "a runtime. Use docker, podman or apptainer.")


# fmt: off
class ResourceOptions(TypedDict, total=False):
    gpus: Annotated[float | None, Option(
        GpuTotal(), "gpus", "GPUs in all, or a part of one such as 0.25 (default: 0)")]
    gpu_part: Annotated[float | None, Option(
        GpuPart(), "needs.gpu_part", "only this part of each GPU, such as 0.5", column="gpu_part")]
    gpu_memory: Annotated[str | None, Option(
        Size(), "needs.gpu_memory_mib", "only this much of each GPU's memory", column="gpu_memory")]
    cpus: Annotated[float | None, Option(
        Amount(most=MAX_CPUS_PER_HOST), "needs.millicpus",
        "CPUs on each host (default: in proportion to its GPUs)", column="cpus")]
    memory: Annotated[str | None, Option(
        Size(), "needs.memory_mib",
        "memory on each host (default: in proportion to its GPUs)", column="memory")]
    hosts: Annotated[int | None, Option(
        WholeNumber(), "needs.hosts",
        "exactly this many hosts, with its GPUs spread evenly", column="hosts")]
    devices: Annotated[Texts | None, Option(
        ListOf(Notation(parse_device, format_device)), "needs.devices",
        "another device on each host, as in fpga:2,model=u250",
        flag="device", metavar="NAME[:N]", column="devices")]
    exclusive: Annotated[bool, Option(
        Switch(), "needs.exclusive",
        "whole hosts, with all their GPUs, CPUs and memory", column="exclusive")]


class PlacementOptions(TypedDict, total=False):
    pools: Annotated[Texts | None, Option(
        _NAMES, "pools", "the pools that it accepts, best first",
        flag="pool", metavar="P,...", column="pools")]
    gpu_models: Annotated[Texts | None, Option(
        _NAMES, "needs.gpu_models", "the models of GPU that it accepts",
        flag="gpu-model", metavar="M,...", column="gpu_model")]
    labels: Annotated[Texts | None, Option(
        ListOf(PlainText()), "needs.labels",
        "only on hosts with rack=r7, rack=r7|r8, rack!=r7 or ssd",
        flag="label", metavar="L", column="labels")]
    within: Annotated[str | None, Option(
        PlainText(), "needs.within",
        "all its hosts have the same value of this label, such as rack",
        metavar="KEY", column="within")]
    host_packing: Annotated[str | None, Option(
        Choice(Packing), "needs.host_packing", "prefer the fullest hosts, or the emptiest")]
    gpu_packing: Annotated[str | None, Option(
        Choice(Packing), "needs.gpu_packing",
        "for a part of a GPU, prefer the fullest GPUs, or the emptiest")]
    roles_apart: Annotated[bool, Option(
        Switch(), "needs.roles_apart", "no two of its roles share a host", for_shells=False)]


class SchedulingOptions(TypedDict, total=False):
    budget: Annotated[str | None, Option(
        PlainText(), "budget", "the budget to charge (default: your first)", metavar="B")]
    min_runtime: Annotated[Duration | None, Option(
        Seconds(), "min_runtime",
        "how long each run is safe from preemption; with 0 it is never safe, and is not charged "
        "(default: up to its time limit, or else the cluster's default)")]
    time_limit: Annotated[Duration | None, Option(
        Seconds(), "time_limit", "stop a run after this long, which counts as a failure")]
    grace: Annotated[Duration | None, Option(
        Seconds(), "grace",
        "the time from the stop signal to the kill, if less than its pools allow")]
    requeue: Annotated[bool, Option(
        Switch(), "requeue",
        "without requeueing, the job is cancelled if it is preempted, "
        "or if its host fails and it has no retry left", flag="no-requeue")]
    retries: Annotated[int | None, Option(
        WholeNumber(most=MAX_RETRIES), "retries",
        "run it again up to this many times if it fails or passes its time limit; "
        "a preemption or a host's fault uses no retry", for_shells=False)]
    suspend: Annotated[str, Option(
        Choice(Suspend), "suspend",
        "dump a preempted run to disk and restore it in the next; "
        "auto does so unless the job is known to save its own work")]
    saves_work: Annotated[bool, Option(
        Switch(), "saves_work",
        "the program saves checkpoints and resumes from them, so a preemption loses little",
        for_shells=False)]
    priority: Annotated[int | None, Option(
        WholeNumber(least=-LARGEST), "priority",
        "higher goes first among your own jobs", column="priority")]


class NamingOptions(TypedDict, total=False):
    name: Annotated[str | None, Option(PlainText(), "name", "its name in lists", for_shells=False)]
    comment: Annotated[str | None, Option(PlainText(), "comment", "a note that everyone can read")]


class WaitOptions(TypedDict, total=False):
    after_ok: Annotated[JobIds | None, Option(
        _JOBS, None, "start once these jobs have succeeded", metavar="ID,...")]
    after_any: Annotated[JobIds | None, Option(
        _JOBS, None, "start once these jobs have ended", metavar="ID,...")]
    after_not_ok: Annotated[JobIds | None, Option(
        _JOBS, None, "start once these jobs have failed or been cancelled", metavar="ID,...")]
    after_start: Annotated[JobIds | None, Option(
        _JOBS, None, "start once these jobs have started or ended", metavar="ID,...")]
    begin: Annotated[Duration | datetime | None, Option(
        TimeAhead(), "begin", "join the queue at this time: 2026-03-01T14:30, 14:30, or in 2h")]
    array_limit: Annotated[int | None, Option(
        WholeNumber(), None, "at most this many tasks are queued or running; 0 is no limit",
        requires=("array",), for_shells=False)]


class StartOptions(TypedDict, total=False):
    array: Annotated[str | Iterable[int] | None, Option(
        ArrayIndices(), "array",
        "a task for each index: 0-9, or 1,5,7, or 0-98:2, or 0-99%10 to run ten at once",
        metavar="0-9", for_shells=False)]
    max_failures: Annotated[int | None, Option(
        WholeNumber(), "max_failures",
        "once this many tasks have failed, cancel those that have not started",
        requires=("array",), for_shells=False)]
    hold: Annotated[bool, Option(Switch(), "hold", "do not start until `tenure release`")]


class RunOptions(TypedDict, total=False):
    folder: Annotated[AnyPath, Option(
        Folder(), "command.folder", "where it runs (default: here)", metavar="DIR")]
    secrets: Annotated[Texts, Option(
        ListOf(Notation(parse_secret_name), commas=True, most=MAX_SECRETS_PER_JOB),
        "command.secrets", "a secret of yours or of its budget, which it gets as that variable",
        flag="secret", metavar="NAME")]
    snapshot: Annotated[bool, Option(
        Switch(), "command.snapshot",
        "run in a copy of its folder as it is now, so hosts need not share the folder; "
        "in a git repository, the copy has what is tracked or not ignored", for_shells=False)]
    env: Annotated[Mapping[str, object] | Texts, Option(
        Assignments(), None, "set one variable; a name alone passes on your own value",
        metavar="K=V")]
    clean_env: Annotated[bool, Option(
        Switch(), "command.clean_env",
        "pass on none of your variables, and start from the host's plain environment")]
    per_gpu: Annotated[bool, Option(
        Switch(), "command.per_gpu", "start a process for each GPU, in place of one on each host",
        requires=("gpus", "gpu_part", "gpu_memory"), for_shells=False)]
    endpoints: Annotated[Texts, Option(
        ListOf(Notation(parse_named_port, format_named_port), commas=True), "command.endpoints",
        "a port that `tenure endpoint` finds by name; with no PORT, each run is given one",
        flag="endpoint", metavar="NAME[:PORT]")]
    stop_signal: Annotated[str, Option(
        Notation(parse_signal), "command.stop_signal",
        "the signal that tells a run to stop, such as USR1 (default: TERM)",
        metavar="SIG", for_shells=False)]
    warn_before: Annotated[Duration | None, Option(
        Seconds(), "command.warn_before",
        "send the stop signal this long before the time limit; "
        "a run that then exits with 0 or 75, or dies of it, is queued again",
        requires=("time_limit",), for_shells=False)]
    stall_timeout: Annotated[Duration | None, Option(
        Seconds(), "command.stall_timeout",
        "fail a run that has written no output and called no CheckpointTimer for this long",
        for_shells=False)]
    lease: Annotated[bool, Option(
        Switch(), "lease",
        "stop a run whose host is cut off, so that two runs never overlap; "
        "needed only if the hosts do not share its folder, or you cannot write it")]
    output: Annotated[AnyPath, Option(
        _OUTPUT_PATH, "command.output",
        "write its output here too: %j is the job, %A the array, %a the index, %r the run, "
        "%N the host, %n its rank, %x the name, %u the user. "
        "With no %N or %n, each host of a gang but the first adds .%N",
        metavar="PATH", for_shells=False)]
    errors: Annotated[AnyPath, Option(
        _OUTPUT_PATH, "command.errors", "write its standard error here (default: with its output)",
        metavar="PATH", for_shells=False)]
    image: Annotated[str, Option(
        _IMAGE, "command.container.image", "run it in this container image",
        metavar="IMAGE", for_shells=False)]
    runtime: Annotated[str, Option(
        _RUNTIME, "command.container.runtime",
        "use docker, podman or apptainer (default: the host's)",
        metavar="NAME", requires=("image",), for_shells=False)]
    mounts: Annotated[Texts, Option(
        ListOf(MountText(), most=inf), "command.container.mounts", "a folder for the container",
        flag="mount", metavar="FROM[:TO[:ro]]", requires=("image",), for_shells=False)]


class TrackingOptions(TypedDict, total=False):
    key: Annotated[str | None, Option(
        OptionalText(), "key", "submitting the same key and request again gives the same job",
        for_shells=False)]
    webhook: Annotated[str | None, Option(
        OptionalText(MAX_PATH_LENGTH), "command.webhook",
        "a URL that is told when it starts, is preempted or ends", metavar="URL")]
    notify: Annotated[Texts, Option(
        ListOf(Notation(parse_event), commas=True), "command.notify",
        f"when to send you mail or chat: {', '.join(NotifyOn)} (default: as `tenure notify` says)",
        metavar="EVENT,...")]
    notify_to: Annotated[str, Option(
        Notation(parse_address), "command.notify_to",
        "send its mail to this address, in place of your own", metavar="ADDRESS")]


_FOR_ROLES = (
    *("gpus", "cpus", "memory", "hosts", "devices", "exclusive"),
    *("gpu_models", "labels", "within", "host_packing", "per_gpu", "endpoints"),
)
_DECLARED = options_of(ResourceOptions) | options_of(PlacementOptions) | options_of(RunOptions)
ROLES = RoleTables({name: _DECLARED[name] for name in _FOR_ROLES})
RoleTerms = ROLES.table_type


class CodeOptions(TypedDict, total=False):
    """These have no flag, since the client finds them."""

    snapshot_id: Annotated[str, Option(
        PlainText(), "command.snapshot_id",
        "a stored snapshot of its owner's (the client's default: a new one of its folder)",
        requires=("snapshot",))]
    commit: Annotated[str, Option(
        PlainText(), "command.commit",
        "the git commit of its code (the client's default: that of its folder)")]


class KeywordOptions(TypedDict, total=False):
    """These have no flag."""

    roles: Annotated[Mapping[str, Mapping[str, Any]] | None, Option(
        ROLES, "roles", "its roles by name, each with a `command` and what it needs; "
        "one is the `leader`", column="roles")]
    environment: Annotated[Mapping[str, str] | None, Option(
        Variables(), None, "its whole environment (the client's default: this process's)")]
    umask: Annotated[int | None, Option(
        WholeNumber(most=0o777), "command.umask",
        "a number such as 0o077 (the client's default: this process's)")]
    first_host_only: Annotated[bool, Option(
        Switch(), "command.first_host_only",
        "run the command on the first host, and only hold the others")]
    user: Annotated[str | None, Option(
        PlainText(), None, "its owner; only an administrator may name another")]
    shell: Annotated[str | None, Option(
        PlainText(), "command.shell", "set by `tenure shell`, to the shell's name")]
    slurm: Annotated[str, Option(
        PlainText(most=inf), "command.slurm", "set by Slurm's commands, for their own use")]
# fmt: on


class ChangeableOptions(
    ResourceOptions, PlacementOptions, SchedulingOptions, NamingOptions, WaitOptions
):
    """What a job may change while it waits. A running job can only lengthen two of them."""


class JobOptions(
    ChangeableOptions, StartOptions, RunOptions, TrackingOptions, CodeOptions, KeywordOptions
):
    """The keywords of `Client.submit`."""


class RerunOptions(ChangeableOptions, StartOptions, RunOptions, TrackingOptions, CodeOptions):
    """What a rerun may have other than the job that it repeats."""


OPTIONS = options_of(JobOptions)
CHANGEABLE = ChangeableOptions.__optional_keys__
RERUNNABLE = RerunOptions.__optional_keys__
FLAG_GROUPS = {
    "what it needs": ResourceOptions,
    "where it runs": PlacementOptions,
    "how it is scheduled": SchedulingOptions,
    "what it is called": NamingOptions,
    "what it waits for": WaitOptions,
    "how it starts": StartOptions,
    "how it runs": RunOptions,
    "keeping track of it": TrackingOptions,
}
FLAGS = {name: OPTIONS[name] for group in FLAG_GROUPS.values() for name in group.__annotations__}
