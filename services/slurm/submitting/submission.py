"""Turns Slurm's flags into the keywords of `Client.prepare`, adds the plan, and submits the job."""

import math
import os
import re
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.job_options import Submission
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.system.retry import backoff
from tenure.schemas.units import format_seconds
from tenure.services.client.calls.jobs import Job
from tenure.services.client.client import Client
from tenure.services.client.errors import Unconfirmed
from tenure.services.slurm.container_options import container_options
from tenure.services.slurm.messages import say, warn
from tenure.services.slurm.nextflow import is_nextflow_task
from tenure.services.slurm.notation import parse_count, parse_signal, parse_time_limit
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.plan import STOP, BatchPlan, SignalOption, SlurmNotes, module_command
from tenure.services.slurm.submitting import environment
from tenure.services.slurm.submitting.layout import ComponentRequest, is_exclusive
from tenure.services.slurm.submitting.mail import mail_keywords
from tenure.services.slurm.submitting.needs import Keywords, need_keywords
from tenure.services.slurm.submitting.partitions import Partitions
from tenure.services.slurm.submitting.waits import begin_keywords, dependency_keywords

DEFAULT_SIGNAL_SECONDS = 60
DEFAULT_NICE = "100"
LONGEST_POLL_SECONDS = 1.0


def prepare_submission(
    given: Flags,
    script: bytes,
    command: Sequence[str],
    client: Client,
    later: Sequence[Flags] = (),
    is_batch: bool = True,
) -> Submission:
    """`command` is for display: the script's path and its arguments, or what srun runs.

    `later` has the flags of a heterogeneous job's other components. What concerns the whole job,
    such as its time limit, comes from the first component that says it.
    """
    parts, is_batch = [given, *later], is_batch and bool(script)
    given = {name: value for part in reversed(parts) for name, value in part.items()}
    partitions = _partitions(parts, client)
    components, notice = [ComponentRequest(p, partitions) for p in parts], _signal_option(given)
    output = given.get("output") or ("slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
    notes = SlurmNotes(
        components[0].layout,
        is_batch=is_batch,
        command=" ".join(command)[:1000],
        input=given.get("input") or os.devnull,
        output=output,
        errors=given.get("error") or output,
        wckey=given.get("wckey", ""),
        later_layouts=tuple(each.layout for each in components[1:]),
    )
    variables = environment.at_submission(given, components)
    plan = BatchPlan(notes, variables, script, tuple(command[1:]), notice)
    plan = replace(
        plan, container=container_options(given), is_nextflow_task=is_nextflow_task(script)
    )
    if plan.is_nextflow_task:  # It is requeued, and its signal is no sign that it saves its work.
        given, notice = {k: v for k, v in given.items() if k != "no-requeue"}, None
    suited = set() if partitions.has_one_cap else components[0].suited_pools()
    timing = time_keywords(given, partitions.caps_of(suited))
    with warnings.catch_warnings(record=True, action="always") as unsent:
        submission = client.prepare(
            module_command("running.batch"),
            **identity_keywords(given, partitions),
            **need_keywords(components),
            **dependency_keywords(given, client),
            **begin_keywords(given),
            **mail_keywords(given),
            **timing,
            array=given.get("array"),
            hold="hold" in given,
            requeue=is_batch and "no-requeue" not in given,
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


def await_start(job: Job, given: Flags, on_waiting: str) -> JobView:
    """Wait for as long as --immediate allows. `on_waiting` is said if it does not start at once."""
    limit = parse_count("immediate", given["immediate"] or "1", 0) if "immediate" in given else None
    view, pauses = job.accepted, backoff(longest=LONGEST_POLL_SECONDS, jitter=0)
    deadline = time.monotonic() + (math.inf if limit is None else limit)
    reports = view.state == JobState.QUEUED and "quiet" not in given and limit is None
    if reports:
        say(on_waiting)
    while view.state == JobState.QUEUED:
        if time.monotonic() >= deadline:
            raise BadInput(f"Unable to allocate resources: Requested nodes are busy: {view.reason}")
        time.sleep(next(pauses))
        view = job.status()
    if view.state != JobState.RUNNING:
        raise BadInput(f"job {job.id} has ended before it could start: {view.reason}")
    if reports:
        say(f"job {job.id} has been allocated resources")
    return view


def _partitions(parts: Sequence[Flags], client: Client) -> Partitions:
    """All of a job is in one pool, so it waits in those that every component accepts."""
    lists = [Partitions(client, split_flag(p, "partition")) for p in parts if p.get("partition")]
    partitions = lists[0] if lists else Partitions(client, [])
    partitions.names = [name for name in partitions.names if all(name in x.names for x in lists)]
    if any(each.names for each in lists) and not partitions.names:
        raise BadInput(
            "its components are in different partitions, and a job runs in one pool. "
            "Name the same one for all."
        )
    if any(map(is_exclusive, parts)):  # Such scripts count on the GPUs, and need not name them.
        partitions.keep_to_the_default()
    for part in parts:
        if part.get("exclusive") and not is_exclusive(part):
            warn(f"--exclusive={part['exclusive']} is ignored: others' jobs may share its hosts.")
        if part.get("distribution", "").lower().startswith("arbitrary"):
            raise BadInput("--distribution=arbitrary is not supported. Use a heterogeneous job.")
    return partitions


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
