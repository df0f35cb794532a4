"""`scancel`: ends jobs, or signals them."""

import re
import signal

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import JobState
from tenure.services.slurm.job_ids import JobSelector, client_for, parse_job_ids, references_of
from tenure.services.slurm.listing.jobs import SlurmJob, parse_states, select_jobs
from tenure.services.slurm.messages import print_error
from tenure.services.slurm.notation import parse_signal
from tenure.services.slurm.options import ONE_CLUSTER, FlagParser, Flags, flags, split_flag

OPTIONS = FlagParser(
    "scancel [FLAGS] [ID...]",
    flags("u/user= me n/name= jobname= A/account= p/partition= w/nodelist= t/state="),
    flags("s/signal= b/batch f/full Q/quiet v/verbose ctld H/hurry"),
    ONE_CLUSTER,
    flags("q/qos= R/reservation= wckey=", refused="jobs cannot be chosen by it"),
    flags("i/interactive", refused="look with `squeue` first, and give the ids"),
    same="jobname=name",
)
FILTERS = ("user", "name", "account", "partition", "nodelist", "state")


def run(words: list[str]) -> int:
    given, others = OPTIONS.read(words)
    ids = " ".join(others)
    # An empty filter, as from a variable that is not set, must not come to mean every job.
    if empty := [flag for flag in FILTERS if flag in given and not split_flag(given, flag)]:
        raise BadInput(f"--{empty[0]} is empty. Give it a value, or leave it out.")
    if "." in ids:
        raise BadInput("a step cannot be named. Signal its srun, or the job with --signal.")
    if re.search(r"\+0*[1-9]", ids):
        raise BadInput("a job's components start and stop together. Name the job with no +.")
    selectors, is_filtered = parse_job_ids(ids), any(flag in given for flag in (*FILTERS, "me"))
    if not (selectors or is_filtered):
        raise BadInput("No job identification provided. Give ids, --me, --user or --name.")
    number = parse_signal(given.get("signal", "KILL"))
    if number == signal.SIGKILL and not is_filtered:
        return _cancel(references_of(selectors), given)
    entries = _chosen(given, selectors)
    if number == signal.SIGKILL:
        return _cancel([entry.job.reference for entry in entries], given)
    running = [entry for entry in entries if entry.job.state == JobState.RUNNING]
    if selectors and not running and "quiet" not in given:
        raise BadInput(f"job {ids} is not running, so it cannot be signalled.")
    _signal(running, number, given)
    return 0


def _chosen(given: Flags, selectors: list[JobSelector]) -> list[SlurmJob]:
    """Even an administrator must name the users or the ids of other people's jobs."""
    states = parse_states(split_flag(given, "state"))
    given = given if selectors or "user" in given else given | {"me": ""}
    entries = {e.job.id: e for e in select_jobs(given, selectors, None, fold=False)}.values()
    return [e for e in entries if e.job.ended is None and e.state in (states or {e.state})]


def _cancel(references: list[str], given: Flags) -> int:
    """Cancel in reverse order, so that no waiting task starts on the GPUs that another frees."""
    code = 0
    for reference in reversed(references):
        try:
            client_for(reference).cancel(reference)
        except NotFound as error:
            if "verbose" in given:
                print_error(str(error))
        except TenureError as error:
            print_error(f"Kill job error on job id {reference}: {error}")
            code = 1
    return code


def _signal(entries: list[SlurmJob], number: int, given: Flags) -> None:
    from tenure.services.slurm.job_control import signal_job  # A plain cancel is faster without.
    from tenure.services.slurm.running.step_server import SendSignal

    message = SendSignal(int(number), "batch" in given or "full" in given, "batch" not in given)
    for entry in entries:
        signal_job(entry.job.id, message, has_step_server=entry.notes is not None)
