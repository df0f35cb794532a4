"""What `scontrol` and `scancel --signal` do to jobs."""

import os

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Outcome
from tenure.services.client.calls.jobs import has_ended
from tenure.services.client.client import Client
from tenure.services.client.exec_client import ExecClient
from tenure.services.client.own_job import own_reference
from tenure.services.slurm.job_ids import parse_job_ids, references_of
from tenure.services.slurm.messages import say, warn
from tenure.services.slurm.notation import format_elapsed, parse_count, parse_time_limit
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.plan import module_command
from tenure.services.slurm.running.step_server import Requeued, SendSignal, connect
from tenure.services.slurm.submitting import submission
from tenure.services.slurm.submitting.needs import Keywords
from tenure.services.slurm.submitting.partitions import Partitions
from tenure.services.slurm.submitting.waits import begin_keywords, dependency_keywords

# The keys of `update`, as sbatch's flags. A job's size is in its plan, and so cannot change.
UPDATE_KEYS = {
    "TimeLimit": "time",
    "JobName": "job-name",
    "Name": "job-name",
    "Comment": "comment",
    "Account": "account",
    "Partition": "partition",
    "Nice": "nice",
    "Priority": "priority",
    "TimeMin": "time-min",
    "Dependency": "dependency",
    "StartTime": "begin",
    "EligibleTime": "begin",
    "ArrayTaskThrottle": "throttle",
    "Requeue": "requeue",
}


def run(verb: str, words: list[str]) -> None:
    if verb == "ping":
        Client().whoami()
        print("Slurmctld(primary) at tenure is UP")
    elif verb == "update":
        _update(words)
    elif not (selectors := parse_job_ids(" ".join(word.split("=")[-1] for word in words))):
        raise BadInput(f"`scontrol {verb}` needs the ids of jobs.")
    elif verb == "requeue":
        for reference in references_of(selectors):
            if reference == own_reference():
                _requeue_own_job(reference)
            else:
                _requeue(Client(), reference)
    else:
        client = Client()
        for reference in references_of(selectors):
            (client.release if verb == "release" else client.hold)(reference)


def _requeue(client: Client, reference: str) -> None:
    """A job that has ended stays so, and its copy has a new id."""
    if has_ended(client.job(reference.removesuffix("_*"))):
        say(f"job {reference} had ended, so it runs again as job {client.rerun(reference).id}.")
    else:
        client.requeue(reference)


def _requeue_own_job(reference: str) -> None:
    """A job that is being preempted gets no second stop signal, so we tell its main process."""
    client = ExecClient.for_job(reference)
    job = client.requeue(reference, run=int(os.environ["TENURE_RUN"]))
    if job.outcome is not Outcome.PREEMPTED or not (job.options and job.options.slurm):
        return
    if os.environ["TENURE_HOST_RANK"] == "0":
        connect().send(Requeued())
    else:
        _send_to_step_server(client, job.id, Requeued())


def _update(words: list[str]) -> None:
    pairs = (word.partition("=") for word in words if word.lower() != "job")
    settings = {key.lower(): (key, value) for key, _, value in pairs}
    _, ids = settings.pop("jobid", settings.pop("job", ("", "")))
    references = references_of(parse_job_ids(ids))
    if not (references and settings):
        raise BadInput("only jobs can be updated. Write: scontrol update JobId=12 TimeLimit=60")
    flags = {key.lower(): flag for key, flag in UPDATE_KEYS.items()}
    if unknown := [key for lowered, (key, _) in settings.items() if lowered not in flags]:
        raise BadInput(f"{unknown[0]} cannot be updated. These can: {', '.join(UPDATE_KEYS)}.")
    given = {flags[lowered]: value for lowered, (_, value) in settings.items()}
    client = Client()
    partitions = Partitions(client, split_flag(given, "partition"))
    for reference in references:
        changed = client.change(reference, **_changes(given, reference, partitions))
        for refusal in changed.refusals:
            warn(refusal)
        if changed.lost_age and not given.keys() & {"dependency", "begin", "throttle"}:
            warn(f"job {reference} asks for more now, so its wait starts again.")


def _changes(given: Flags, reference: str, partitions: Partitions) -> Keywords:
    client = partitions.client
    changes = submission.identity_keywords(given, partitions) | begin_keywords(given)
    if "time" in given:
        changes |= _time_limit_keywords(given["time"], reference, partitions)
    if "time-min" in given:
        least = {"time-min": given["time-min"]}
        timing = submission.time_keywords(least, partitions.caps_of_job(reference))
        changes["min_runtime"] = timing["min_runtime"]
    if "dependency" in given:
        job = client.job(reference.removesuffix("_*"))
        changes |= dependency_keywords({"job-name": job.name} | given, client, before=job.id)
    if "throttle" in given:
        changes["array_limit"] = parse_count("ArrayTaskThrottle", given["throttle"], least=0)
    if "requeue" in given:
        changes["requeue"] = parse_count("Requeue", given["requeue"], least=0) > 0
    return changes


def _time_limit_keywords(limit: str, reference: str, partitions: Partitions) -> Keywords:
    if limit[:1] in ("+", "-") and limit != "-1":
        if (now := partitions.client.job(reference).time_limit) is None:
            raise BadInput(f"job {reference} has no time limit to change. Give a whole one.")
        step = parse_time_limit(limit[1:]) or 0
        limit = format_elapsed(max(1, now + (step if limit[0] == "+" else -step)))
    timing = submission.time_keywords({"time": limit}, partitions.caps_of_job(reference))
    return timing | {"time_limit": timing["time_limit"] or 0}


def signal_job(job: int, message: SendSignal, has_step_server: bool) -> None:
    client = ExecClient.for_job(job)
    if has_step_server:
        _send_to_step_server(client, job, message)
    else:  # It did not come from sbatch or srun.
        client.signal(job, message.number)


def _send_to_step_server(client: ExecClient, job: int, message: SendSignal | Requeued) -> None:
    """Only a process in the job, on its first host, can reach the server's socket."""
    command = [*module_command("running.step_server"), msgspec.json.encode(message).decode()]
    with client.enter(job, command) as process:
        if process.wait():
            raise BadInput(f"job {job} could not be signalled. See `tenure logs {job}`.")
