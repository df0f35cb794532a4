"""Turns Slurm's flags into the keywords of `Client.prepare`, adds the plan, and submits the job."""

import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.job_options import Submission
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import MiB, format_seconds
from tenure.services.client.calls.jobs import Job
from tenure.services.client.client import Client
from tenure.services.client.errors import Unconfirmed
from tenure.services.slurm.job_ids import parse_job_ids, references_of
from tenure.services.slurm.messages import say, warn
from tenure.services.slurm.notation import parse_memory, parse_signal, parse_time_limit
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.plan import (
    STOP,
    BatchPlan,
    SignalOption,
    SlurmNotes,
    TaskLayout,
    module_command,
)
from tenure.services.slurm.resources import ResourceRequest, requested_resources
from tenure.services.slurm.running.container_options import container_options
from tenure.services.slurm.running.nextflow import is_nextflow_task
from tenure.services.slurm.submitting import environment
from tenure.services.slurm.submitting.layout import Partitions, lay_out

Keywords = dict[str, Any]

DEFAULT_SIGNAL_SECONDS = 60
DEFAULT_NICE = "100"
_AWAITED = {
    "afterok": "after_ok",
    "aftercorr": "after_ok",
    "afterany": "after_any",
    "afternotok": "after_not_ok",
}


def prepare_submission(
    given: Flags, script: bytes, command: Sequence[str], client: Client
) -> Submission:
    """`command` is for display: the script's path and its arguments, or what srun runs."""
    wanted, notice = requested_resources(given), _signal_option(given)
    partitions = Partitions(client, split_flag(given, "partition"))
    layout = lay_out(wanted, partitions)
    output = given.get("output") or ("slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
    notes = SlurmNotes(
        layout,
        is_batch=bool(script),
        command=" ".join(command)[:1000],
        input=given.get("input") or os.devnull,
        output=output,
        errors=given.get("error") or output,
        wckey=given.get("wckey", ""),
    )
    variables = environment.at_submission(given, wanted, layout)
    plan = BatchPlan(notes, variables, script, tuple(command[1:]), notice)
    plan = replace(
        plan, container=container_options(given), is_nextflow_task=is_nextflow_task(script)
    )
    if plan.is_nextflow_task:  # It is requeued, and its signal is no sign that it saves its work.
        given, notice = {k: v for k, v in given.items() if k != "no-requeue"}, None
    timing = time_keywords(given, partitions.caps_for(layout))
    with warnings.catch_warnings(record=True, action="always") as unsent:
        submission = client.prepare(
            module_command("running.batch"),
            **identity_keywords(given, partitions),
            **resource_keywords(given, wanted, layout, partitions),
            **dependency_keywords(given, client),
            **timing,
            array=given.get("array"),
            hold="hold" in given,
            requeue=bool(script) and "no-requeue" not in given,
            stop_signal=STOP.name,
            warn_before=notice.seconds or None if notice and timing["time_limit"] else None,
            first_host_only=True,
            folder=Path(given.get("chdir", ".")),
            environment=environment.for_a_new_job(given) | plan.as_variables(),
            slurm=notes.text(),
        )
    for warning in unsent or ():
        warn(str(warning.message))
    return submission


def submit(submission: Submission, client: Client) -> Job:
    try:
        return client.submit_prepared(submission)
    except Unconfirmed as error:
        raise Unavailable(f"{error.cause} The job may be queued: look before you retry.") from error


def print_dry_run(submission: Submission, client: Client) -> None:
    say(client.dry_run_prepared(submission).reason)


def _signal_option(given: Flags) -> SignalOption | None:
    if "signal" not in given:
        return None
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", given["signal"].upper())
    if not found:
        raise BadInput(f"--signal is {given['signal']!r}. Write it like USR1@90 or B:USR1@90.")
    seconds = int(found[3] or DEFAULT_SIGNAL_SECONDS)
    return SignalOption(parse_signal(found[2]), seconds, to_shell="B" in (found[1] or ""))


def identity_keywords(given: Flags, partitions: Partitions) -> Keywords:
    comment = given.get("comment")
    if comment and len(comment) > MAX_TEXT_LENGTH:  # Tools write long ones, so it is not an error.
        warn(f"--comment is cut to {MAX_TEXT_LENGTH} characters.")
    return {
        "name": given.get("job-name"),
        "comment": comment and comment[:MAX_TEXT_LENGTH],
        "budget": given.get("account") or None,
        "pools": partitions.names or None,
        "priority": _priority(given),
    }


def time_keywords(given: Flags, caps: list[float]) -> Keywords:
    """With no --time-min, admission protects the job up to its time limit.

    `caps` are those of its pools. That protection is within the lowest. With --time-min the job
    waits only in the pools that allow it, so the highest counts.
    """
    limit, least = (_whole_minutes(given.get(flag, "0")) for flag in ("time", "time-min"))
    protected, cap = least or limit, max(caps) if least else min(caps)
    if protected and protected > cap:
        warn(
            f"--{'time-min' if least else 'time'} is over the "
            f"{format_seconds(cap)} for which a job can be protected. "
            "After that it may be preempted, so have it save checkpoints."
        )
    return {"time_limit": limit, "min_runtime": least and min(least, cap)}


def resource_keywords(
    given: Flags, wanted: ResourceRequest, layout: TaskLayout, partitions: Partitions
) -> Keywords:
    """A job with GPUs that names no CPUs or memory gets its GPUs' share of the host's."""
    nodes, memory = len(layout.tasks), _memory(given, layout)
    names_cpus = wanted.cpus_per_task or wanted.cpus_per_gpu or wanted.cpus_per_node
    if "exclusive" in given and not any(0 < host.gpus == layout.gpus for host in partitions.hosts):
        warn("--exclusive is ignored: to have a host's GPUs alone, ask for all of them.")
    models, labels = _constraints(given.get("constraint", ""), partitions)
    labels += [f"host={'|'.join(wanted.on)}"] if wanted.on else []
    labels += [f"host!={'|'.join(part)}" for part in _label_groups(wanted.not_on)]
    if len(wanted.on) not in (0, nodes):
        warn(f"--nodelist is taken as a choice: the job gets {nodes} of those.")
    models = [*(wanted.gpu_models or models)] if layout.gpus else []
    if models and not partitions.knows_gpu_models:
        warn(f"the model {models[0]} in --gres or --gpus is ignored: no host names its own.")
        models = []
    return {
        "gpus": layout.gpus * nodes,
        "hosts": nodes if nodes > 1 else None,
        "cpus": layout.cpus if names_cpus or not layout.gpus else None,
        "memory": f"{memory}M" if memory else None,
        "gpu_models": models,
        "devices": wanted.devices,
        "labels": labels,
    }


def dependency_keywords(given: Flags, client: Client) -> Keywords:
    if "?" in given.get("dependency", ""):
        raise BadInput("--dependency with ? is not supported: a job waits for all. Use commas.")
    awaited: dict[str, list[str]] = defaultdict(list)
    for each in split_flag(given, "dependency"):
        kind, *jobs = (f"afterany:{each}" if each[0].isdigit() else each).split(":")
        if kind == "singleton":
            mine = client.jobs(user=client.whoami().user)
            awaited["after_any"] += [j.reference for j in mine if j.name == given["job-name"]]
        elif kind in _AWAITED and jobs:
            awaited[_AWAITED[kind]] += _dependency_references(jobs)
        else:
            raise BadInput(
                f"--dependency={each} is not supported. "
                "Use afterok:ID, afterany:ID, afternotok:ID or singleton."
            )
        if kind == "aftercorr":
            warn("--dependency=aftercorr is taken as afterok: each task waits for all.")
    return awaited


def _dependency_references(ids: list[str]) -> list[str]:
    """In a dependency, an array's bare id means the whole array, even inside its first task."""
    references = (references_of(parse_job_ids(id)) if id.isdecimal() else [id] for id in ids)
    return [each.removesuffix("_*") for each in chain.from_iterable(references)]


def _whole_minutes(text: str) -> int | None:
    seconds = parse_time_limit(text)
    return seconds and math.ceil(seconds / 60) * 60


def _priority(given: Flags) -> int | None:
    for flag, sign in (("priority", 1), ("nice", -1)):
        if flag in given:
            if not re.fullmatch("[-+]?[0-9]{1,9}", text := given[flag] or DEFAULT_NICE):
                raise BadInput(f"--{flag} is {text!r}. Use a whole number.")
            return sign * int(text)
    return None


def _memory(given: Flags, layout: TaskLayout) -> MiB:
    for flag, times in (("mem", 1), ("mem-per-cpu", layout.cpus), ("mem-per-gpu", layout.gpus)):
        if flag in given:
            if not (memory := parse_memory(given[flag]) * times):
                warn(f"--{flag}={given[flag]} is ignored: it gets its share of the host's.")
            return memory
    return 0


def _constraints(text: str, partitions: Partitions) -> tuple[list[str], list[str]]:
    """A feature is a label, such as `ib` or `rack=r7`, or else a model of GPU."""
    if re.search(r"[][*]", text):
        raise BadInput(f"--constraint={text} is not supported. Use only names, & and |.")
    models: list[str] = []
    labels: list[str] = []
    for feature in filter(None, (each.strip("() ") for each in re.split("[&,]", text))):
        choices = feature.split("|")
        is_label = any(label in choices for host in partitions.hosts for label in host.labels)
        in_models = (c.lower() in h.gpu_model.lower() for c in choices for h in partitions.hosts)
        if not is_label and any(in_models):
            models += choices
        elif len(choices) == 1 or "=" in feature:
            labels.append(feature)
        else:
            raise BadInput(
                f"--constraint={feature} is not supported: | chooses among GPU models, "
                "or among one label's values, as in rack=r1|r2."
            )
    return models, labels


def _label_groups(hosts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Split the hosts into groups that each fit in one label."""
    size = max(1, (MAX_TEXT_LENGTH - len("host!=")) // (1 + max(map(len, hosts), default=0)))
    return [hosts[start : start + size] for start in range(0, len(hosts), size)]
