"""The calls that submit jobs and follow them, as dialogues."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import msgspec

from tenure.schemas.errors import Unavailable
from tenure.schemas.http.jobs import (
    MAX_BATCH_JOBS,
    MAX_PAGE_JOBS,
    BatchResult,
    Changed,
    JobSummary,
    JobView,
    Submission,
)
from tenure.schemas.http.protocol import MAX_BODY_BYTES, MAX_WAIT_SECONDS
from tenure.schemas.jobs import JobState, Why
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client.dialogue import (
    FOR_EVER,
    Dialogue,
    Request,
    ask,
    encode,
    request,
)
from tenure.services.client.errors import NoCluster, Unconfirmed, WaitTimeout
from tenure.services.client.own_job import resolve_own_id
from tenure.services.client.submission import Duration, in_seconds, keyed, prepare, terms_of

P = ParamSpec("P")
T = TypeVar("T")

MAX_BATCH_BYTES = MAX_BODY_BYTES // 2
CONTROL_SECONDS = 300  # Each task of an array takes a decision.


def submit_prepared(submission: Submission) -> Dialogue[JobView]:
    """Submit a job, and return once it is in the journal."""
    submission = keyed(submission)
    try:
        return (yield from ask(request("POST", "jobs", submission), JobView))
    except NoCluster:
        raise
    except Unavailable as error:
        raise Unconfirmed(str(error), submission.key or "") from error


def submit_batch(submissions: Iterable[Submission]) -> Dialogue[list[BatchResult]]:
    """Submit any number of jobs from `prepare`. Each gets a job or an error, in order.

    If this raises `Unavailable`, pass the same submissions again: none is made twice.
    """
    results: list[BatchResult] = []
    for batch in _batches(submissions):
        results += yield from ask(request("POST", "jobs/batch", batch), list[BatchResult])
    return results


def dry_run_prepared(submission: Submission) -> Dialogue[Why]:
    """What would become of a job if it were submitted now."""
    return ask(request("POST", "jobs/dry-run", submission), Why)


def _after(
    describe: Callable[P, Submission], call: Callable[[Submission], Dialogue[T]]
) -> Callable[P, Dialogue[T]]:
    """`call`, with the arguments of `describe`, so that a job's terms are listed in one place."""

    @wraps(describe)
    def both(*args: P.args, **kwargs: P.kwargs) -> Dialogue[T]:
        return call(describe(*args, **kwargs))

    both.__name__, both.__doc__ = call.__name__.removesuffix("_prepared"), call.__doc__
    return both


submit = _after(prepare, submit_prepared)
dry_run = _after(prepare, dry_run_prepared)


def job(job: JobId) -> Dialogue[JobView]:
    """A job as it is now, with its runs. An array's id gives all of it, and `"12_3"` one task."""
    return ask(request("GET", _path(job)), JobView)


def jobs(
    *,
    all: bool = False,
    user: str | None = None,
    budget: str | None = None,
    states: str | Iterable[str] = (),
    pool: str | None = None,
    name: str | None = None,
    host: str | None = None,
    array: int | None = None,
    since: float | None = None,
    fold: bool = False,
    options: bool = False,
) -> Dialogue[list[JobSummary]]:
    """Queued and running jobs by rising id, and with `all` those that have ended too.

    `name` may hold * and ?. `since`, a Unix time, adds those that have ended from then on. With
    `fold`, one entry stands for an array's waiting tasks. With `options`, your own have theirs.
    """
    switches = {"all": all, "fold": fold, "options": options}
    filters: dict[str, Any] = {switch: "true" for switch, is_on in switches.items() if is_on}
    filters |= {"user": user, "budget": budget, "pool": pool, "name": name, "host": host}
    filters |= {"array": array, "since": since, "limit": MAX_PAGE_JOBS}
    filters["states"] = (states if isinstance(states, str) else ",".join(states)) or None
    found: list[JobSummary] = []
    while True:
        question = request("GET", "jobs", None, **filters, after=found[-1].id if found else None)
        page = yield from ask(question, list[JobSummary])
        found += page
        if len(page) < MAX_PAGE_JOBS:
            return found


def why(job: JobId) -> Dialogue[Why]:
    """The reason that binds, the promised start if there is one, and what would start sooner."""
    return ask(request("GET", f"{_path(job)}/why"), Why)


def cancel(job: JobId) -> Dialogue[JobView]:
    """Cancel a job. If it is running, it has its grace before it ends."""
    return ask(_control(job, "cancel"), JobView)


def hold(job: JobId) -> Dialogue[JobView]:
    """Keep a waiting job out of the queue. It loses its age and any promised start."""
    return ask(_control(job, "hold"), JobView)


def release(job: JobId) -> Dialogue[JobView]:
    """Queue a held job again. Any other stays as it is."""
    return ask(_control(job, "release"), JobView)


def requeue(job: JobId, run: int | None = None) -> Dialogue[JobView]:
    """Stop a job's run, with its grace, and queue the job again. With `run`, only that one."""
    return ask(_control(job, "requeue", run=run), JobView, once=run is None)


def change(job: JobId, **terms: object) -> Dialogue[Changed]:
    """Give a waiting job new terms, named as in `submit`. `time_limit=0` removes the limit."""
    return ask(_control(job, "change", terms_of(terms)), Changed)


def wait(job: JobId, timeout: Duration | None = None) -> Dialogue[JobView]:
    """Wait for a job to end, through any outage. After `timeout` this raises `WaitTimeout`."""
    limit = in_seconds(timeout)
    deadline = time.monotonic() + (FOR_EVER if limit is None else limit)
    left = max(0, deadline - time.monotonic())
    while True:
        question = request("GET", _path(job), wait=round(min(left, MAX_WAIT_SECONDS), 3))
        view = yield from ask(question, JobView, patience=left)
        if has_ended(view):
            return view
        if (left := deadline - time.monotonic()) <= 0:
            raise WaitTimeout(f"job {job} is still {view.state} at the timeout. It goes on.")


def has_ended(job: JobSummary) -> bool:
    return job.state not in (JobState.QUEUED, JobState.RUNNING)


def _control(job: JobId, verb: str, body: object = None, run: int | None = None) -> Request:
    question = request("POST", f"{_path(resolve_own_id(job))}/{verb}", body, run=run)
    return msgspec.structs.replace(question, timeout=CONTROL_SECONDS)


def _path(job: JobId) -> str:
    return f"jobs/{parse_reference(job)}"


def _batches(submissions: Iterable[Submission]) -> Iterator[list[msgspec.Raw]]:
    batch: list[msgspec.Raw] = []
    size = 0
    for submission in submissions:
        encoded = encode(keyed(submission))
        if len(batch) == MAX_BATCH_JOBS or (batch and size + len(encoded) > MAX_BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(msgspec.Raw(encoded))
        size += len(encoded)
    if batch:
        yield batch
