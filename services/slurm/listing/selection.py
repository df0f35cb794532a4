"""Finds the jobs that ids and filters name."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from tenure.schemas.api import JobSummary
from tenure.schemas.config import is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.notation import format_indices
from tenure.services.client.client import Client
from tenure.services.client.errors import NotFound
from tenure.services.slurm.connecting import client_for, tenure_users
from tenure.services.slurm.hostlist import expand
from tenure.services.slurm.listing.entry import CODES, Entry
from tenure.services.slurm.names import Name, indices_in, references_of
from tenure.services.slurm.options import Given, listed

MIN_JOB_AGE_SECONDS = 300  # squeue knows of an ended job for this long
MOST_ASKED_SINGLY = 20
_NEVER_USED = (
    "SUSPENDED S PREEMPTED PR BOOT_FAIL BF DEADLINE DL CONFIGURING CF RESIZING RS REQUEUED RQ "
    "REQUEUE_HOLD RH REQUEUE_FED RF REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST"
)


def states_in(words: Sequence[str]) -> set[str]:
    by_word = {word: state for state, code in CODES.items() for word in (state, code)}
    for word in words:
        if word.upper() not in (*by_word, "ALL", *_NEVER_USED.split()):
            raise BadInput(f"Invalid job state specified: {word}. Use {', '.join(CODES)} or all.")
    named = {by_word.get(word.upper(), word.upper()) for word in words}
    return set(CODES) if "ALL" in named else named


def select(given: Given, names: Sequence[Name], since: float | None, fold: bool) -> list[Entry]:
    """Live jobs and those that ended `since`. Jobs that have `names` are found at any age."""
    client = client_for(*references_of(names))
    users = tenure_users(client, listed(given, "user"), me="me" in given)
    titles = listed(given, "name")
    if names:
        jobs = list(_named(client, names, fold))
    else:
        user, title = (each[0] if len(each) == 1 else None for each in (users, titles))
        jobs = client.jobs(user=user, name=title, since=since, fold=fold, options=True)
    budgets, pools = listed(given, "account"), set(listed(given, "partition"))
    hosts, now = set(expand(given.get("nodelist", ""))), time.time()
    return [
        entry
        for entry in (Entry(job, now) for job in jobs)
        if entry.job.user in (users or [entry.job.user])
        and entry.job.name in (titles or [entry.job.name])
        and (not budgets or any(is_within(entry.job.budget, each) for each in budgets))
        and (not pools or pools.intersection(entry.partition.split(",")))
        and (not hosts or hosts.intersection(entry.hosts))
    ]


def _named(client: Client, names: Sequence[Name], fold: bool) -> Iterator[JobSummary]:
    if len(names) == len(names[0].tasks or ()) == 1:  # as a task may ask of itself
        with suppress(NotFound):
            yield client.job(names[0].references()[0])
        return
    wanted: dict[int, frozenset[int] | None] = {}
    for id, tasks in names:
        earlier = wanted.get(id, frozenset())
        wanted[id] = None if tasks is None or earlier is None else earlier | tasks
    for job in _candidates(client, sorted(wanted), fold):
        tasks = wanted.get(job.array or job.id, frozenset())
        if tasks is None or job.array_index in tasks or (job.id != job.array and job.id in wanted):
            yield job
        elif job.indices and (some := sorted(tasks.intersection(indices_in(job.indices)))):
            one = {"indices": None, "array_index": some[0]}
            yield replace(job, **(one if len(some) == 1 else {"indices": format_indices(some)}))


def _candidates(client: Client, ids: list[int], fold: bool) -> Iterator[JobSummary]:
    """A tool may poll thousands of its jobs, and those come quicker as one list."""
    if len(ids) > MOST_ASKED_SINGLY:
        with suppress(NotFound):
            since = client.job(ids[0]).submitted
            yield from client.jobs(since=since, fold=fold, options=True)
            return
    arrays = set()
    for id in ids:
        with suppress(NotFound):
            if (job := client.job(id)).indices:
                arrays.add(id)
                yield from client.jobs(all=True, array=id, fold=fold, options=True)
            elif job.array not in arrays:
                yield job
