"""The calls that submit and control jobs, and the handle on one job."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

import msgspec

from tenure.schemas.errors import Unavailable
from tenure.schemas.http.job_options import Rerun, Submission
from tenure.schemas.http.jobs import (
    MAX_BATCH_JOBS,
    MAX_PAGE_JOBS,
    BatchResult,
    Changed,
    EndpointView,
    Failure,
    JobSummary,
    JobView,
)
from tenure.schemas.http.output import (
    OutputChunk,
)
from tenure.schemas.http.protocol import MAX_BODY_BYTES, MAX_WAIT_SECONDS
from tenure.schemas.jobs import JobState, Why
from tenure.schemas.notation import JobId, check_job
from tenure.schemas.options.declarations import (
    AnyPath,
    ChangeableOptions,
    Duration,
    JobOptions,
    RerunOptions,
)
from tenure.services.client import blocking
from tenure.services.client.base import (
    FOR_EVER,
    BlockingClient,
    encode,
    request,
)
from tenure.services.client.blocking import Blocking, call
from tenure.services.client.calls.files import FileCalls
from tenure.services.client.calls.output import OnGap, OutputCalls
from tenure.services.client.errors import NoCluster, Unconfirmed, WaitTimeout
from tenure.services.client.names import id_of
from tenure.services.client.own_job import resolve_own_id
from tenure.services.client.submission import (
    Words,
    in_seconds,
    keyed,
    prepare,
    rerun_of,
    shows_keywords,
    terms_of,
)
from tenure.services.client.transport import Request

if TYPE_CHECKING:
    from tenure.schemas.http.files import Fetched

Handle = TypeVar("Handle")

MAX_BATCH_BYTES = MAX_BODY_BYTES // 2


class JobCalls(FileCalls, OutputCalls, Generic[Handle]):
    _job_class: Callable[..., Handle]

    prepare = staticmethod(prepare)

    @call
    @shows_keywords
    async def submit(self, /, command: Words = (), **options: Unpack[JobOptions]) -> Handle:
        """Submit a job, and return once it is in the journal."""
        return await JobCalls[Handle].submit_prepared(self, prepare(command, **options))

    @call
    async def submit_prepared(self, submission: Submission) -> Handle:
        """Submit a job from `prepare`, and return once it is in the journal."""
        (submission,) = await self._with_snapshots([keyed(submission)])
        return await self._submit("jobs", submission)

    @call
    async def rerun(
        self,
        /,
        job: JobId,
        *,
        failed: bool = False,
        cancelled: bool = False,
        environment: Mapping[str, str] | None = None,
        **options: Unpack[RerunOptions],
    ) -> Handle:
        """Submit your own job again, with its command, environment and options, or those given.

        With `failed` or `cancelled`, only such tasks of an array run, under their own indices.
        """
        body = rerun_of(options, environment, failed, cancelled)
        path = await self._path_to_act_on(job)
        return await self._submit(f"{path}/rerun", await self._with_code_of_now(body, path))

    @call
    async def submit_batch(self, submissions: Iterable[Submission]) -> list[BatchResult]:
        """Submit any number of jobs from `prepare`. Each gets a job or an error, in order.

        If this raises `Unavailable`, pass the same submissions again: none is made twice.
        """
        results: list[BatchResult] = []
        for batch in _batches(await self._with_snapshots(submissions)):
            results += await self._ask(request("POST", "jobs/batch", batch), list[BatchResult])
        return results

    @call
    @shows_keywords
    async def dry_run(self, /, command: Words = (), **options: Unpack[JobOptions]) -> Why:
        """What would become of a job if it were submitted now."""
        return await JobCalls.dry_run_prepared(self, prepare(command, **options))

    @call
    async def dry_run_prepared(self, submission: Submission) -> Why:
        """What would become of a job from `prepare` if it were submitted now."""
        if not submission.snapshot_id:  # Nothing is stored for a dry run.
            submission = msgspec.structs.replace(submission, snapshot=False)
        return await self._ask(request("POST", "jobs/dry-run", submission), Why)

    @call
    async def job(self, job: JobId) -> JobView:
        """A job as it is now, with its runs. An array's id gives all of it, and "12_3" one task."""
        return await self._ask(request("GET", await self._path(job)), JobView)

    @call
    async def jobs(
        self,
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
    ) -> list[JobSummary]:
        """Queued and running jobs by rising id, and with `all` those that have ended too.

        `name` may hold * and ?. `since`, a Unix time, adds the jobs that have ended since then.
        With `fold`, one entry stands for all of an array's waiting tasks. With `options`, the
        caller's own jobs come with their commands and options.
        """
        switches = {"all": all, "fold": fold, "options": options}
        filters: dict[str, Any] = {switch: "true" for switch, is_on in switches.items() if is_on}
        filters |= {"user": user, "budget": budget, "pool": pool, "name": name, "host": host}
        filters |= {"array": array, "since": since, "limit": MAX_PAGE_JOBS}
        filters["states"] = (states if isinstance(states, str) else ",".join(states)) or None
        found: list[JobSummary] = []
        while True:
            asked = request("GET", "jobs", **filters, after=found[-1].id if found else None)
            found += (page := await self._ask(asked, list[JobSummary]))
            if len(page) < MAX_PAGE_JOBS:
                return found

    @call
    async def why(self, job: JobId) -> Why:
        """Why a job waits, its promised start if it has one, and what would start sooner."""
        return await self._ask(request("GET", f"{await self._path(job)}/why"), Why)

    @call
    async def failure(self, job: JobId) -> Failure | None:
        """Each host's exit code and last lines, if the job's last run to end has failed.

        For an array, this is about its first task that has failed.
        """
        asked = request("GET", f"{await self._path(job)}/failure")
        return await self._ask(asked, Failure | None)  # type: ignore[arg-type]

    @call
    async def cancel(self, job: JobId) -> JobView:
        """Cancel a job. If it is running, it has its grace before it ends."""
        return await self._ask(await self._control(job, "cancel"), JobView)

    @call
    async def hold(self, job: JobId) -> JobView:
        """Keep a waiting job out of the queue. It loses its age and any promised start."""
        return await self._ask(await self._control(job, "hold"), JobView)

    @call
    async def release(self, job: JobId) -> JobView:
        """Queue a held job again. A job that is not held stays as it is."""
        return await self._ask(await self._control(job, "release"), JobView)

    @call
    async def requeue(self, job: JobId, run: int | None = None) -> JobView:
        """Stop a job's run, with its grace, and queue the job again. With `run`, only that run."""
        asked = await self._control(job, "requeue", run=run)
        return await self._ask(asked, JobView, once=run is None)

    @call
    async def change(self, /, job: JobId, **terms: Unpack[ChangeableOptions]) -> Changed:
        """Give a job new terms, named as in `submit`. `time_limit=0` removes the limit.

        A running job can only have its `min_runtime` and `time_limit` lengthened.
        """
        return await self._ask(await self._control(job, "change", terms_of(terms)), Changed)

    @call
    async def wait(self, job: JobId, timeout: Duration | None = None) -> JobView:
        """Wait for a job to end, through any outage. After `timeout` this raises `WaitTimeout`."""
        left = FOR_EVER if timeout is None else in_seconds(timeout) or 0
        deadline = time.monotonic() + left
        path = await self._path(job, retry_for=left)
        while True:
            asked = request("GET", path, wait=round(min(left, MAX_WAIT_SECONDS), 3))
            if has_ended(view := await self._ask(asked, JobView, retry_for=left)):
                return view
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(f"job {job} is still {view.state} at the timeout. It goes on.")

    @call
    async def endpoint(
        self, job: JobId, name: str | None = None, timeout: Duration | None = None
    ) -> EndpointView:
        """Wait until a job listens on an endpoint, through its preemptions and any outage.

        `str()` of the result is ADDRESS:PORT. This raises `Conflict` once the job has ended, and
        `WaitTimeout` after `timeout`.
        """
        left = FOR_EVER if timeout is None else in_seconds(timeout) or 0
        deadline = time.monotonic() + left
        path = f"{await self._path(job, retry_for=left)}/endpoint"
        while True:
            asked = request("GET", path, name=name, wait=round(min(left, MAX_WAIT_SECONDS), 3))
            if found := await self._ask(asked, EndpointView | None, retry_for=left):  # type: ignore[arg-type]
                return found
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout(f"job {job} does not listen there yet, at the timeout.")

    async def _submit(self, path: str, body: Submission | Rerun) -> Handle:
        try:
            accepted = await self._ask(request("POST", path, body), JobView)
        except NoCluster:
            raise
        except Unavailable as error:
            raise Unconfirmed(str(error), body.key or "") from error
        return self._job_class(self, accepted)

    async def _path(self, job: JobId, retry_for: float | None = None) -> str:
        return f"jobs/{await id_of(self, job, retry_for=retry_for)}"

    async def _path_to_act_on(self, job: JobId) -> str:
        check_job(job)  # `resolve_own_id` would turn any object into a name.
        return await self._path(resolve_own_id(job))

    async def _control(
        self, job: JobId, verb: str, body: object = None, run: int | None = None
    ) -> Request:
        path = await self._path_to_act_on(job)
        return request("POST", f"{path}/{verb}", body, slow=True, run=run)


class JobHandle:
    """A job that was submitted. `accepted` is how it stood at that moment."""

    def __init__(self, client: JobCalls[Any], accepted: JobView) -> None:
        self._client, self.accepted, self.id = client, accepted, accepted.id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @call
    async def status(self) -> JobView:
        return await JobCalls.job(self._client, self.id)

    @call
    async def wait(self, timeout: Duration | None = None) -> JobView:
        return await JobCalls.wait(self._client, self.id, timeout)

    @call
    async def cancel(self) -> JobView:
        return await JobCalls.cancel(self._client, self.id)

    @call
    async def why(self) -> Why:
        return await JobCalls.why(self._client, self.id)

    @call
    async def endpoint(
        self, name: str | None = None, timeout: Duration | None = None
    ) -> EndpointView:
        return await JobCalls.endpoint(self._client, self.id, name, timeout)

    @call
    async def failure(self) -> Failure | None:
        return await JobCalls.failure(self._client, self.id)

    @call
    async def output(
        self, *, stream: str | None = None, tail: int | None = None, on_gap: OnGap | None = None
    ) -> str:
        return await OutputCalls.output(
            self._client, self.id, stream=stream, tail=tail, on_gap=on_gap
        )

    @call
    async def fetch(self, folder: AnyPath, *, work: bool = False) -> "Fetched":
        return await FileCalls.fetch(self._client, self.id, folder, work=work)

    @blocking.stream
    def logs(
        self,
        *,
        follow: bool = False,
        tail: int | None = None,
        times: bool = False,
        on_gap: OnGap | None = None,
    ) -> AsyncIterator[OutputChunk]:
        return OutputCalls.logs(
            self._client, self.id, follow=follow, tail=tail, times=times, on_gap=on_gap
        )


class Job(Blocking, JobHandle):
    """What `Client.submit` returns."""


class AsyncJob(JobHandle):
    """What `AsyncClient.submit` returns."""


class JobClient(BlockingClient, JobCalls[Job]):
    """A `Client` with only these calls. It loads faster, which matters to `tenure submit`."""

    _job_class = Job


def has_ended(job: JobSummary) -> bool:
    return job.state not in (JobState.QUEUED, JobState.RUNNING)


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
