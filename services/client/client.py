"""The client for plain code. Each of its methods runs the dialogue that describes the call."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.output import OutputChunk
from tenure.schemas.jobs import Why
from tenure.schemas.notation import JobId
from tenure.services.client import (
    budget_calls,
    cluster_calls,
    job_calls,
    output_calls,
    report_calls,
)
from tenure.services.client.base import BlockingClient
from tenure.services.client.dialogue import Dialogue
from tenure.services.client.output_calls import OnGap
from tenure.services.client.signatures import described_as
from tenure.services.client.submission import Duration, prepare

if TYPE_CHECKING:
    from tenure.schemas.decisions import Published

P = ParamSpec("P")
T = TypeVar("T")


def _method(call: Callable[P, Dialogue[T]]) -> Callable[Concatenate["Client", P], T]:
    @described_as(call)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._finish(call(*args, **kwargs))

    return method


def _giving_a_job(
    call: Callable[P, Dialogue[JobView]],
) -> Callable[Concatenate["Client", P], "Job"]:
    @described_as(call)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        return Job(client, client._finish(call(*args, **kwargs)))

    return method


class Client(BlockingClient):
    """Talks to a cluster. Threads may share one.

    What is not given comes from TENURE_URL, TENURE_TOKEN and TENURE_CA_FILE, else from the home.
    `on_outage` is told when a wait or a follow has lost the cluster; by default it is logged.
    """

    prepare = staticmethod(prepare)
    submit = _giving_a_job(job_calls.submit)
    submit_prepared = _giving_a_job(job_calls.submit_prepared)
    submit_batch = _method(job_calls.submit_batch)
    dry_run = _method(job_calls.dry_run)
    dry_run_prepared = _method(job_calls.dry_run_prepared)
    job = _method(job_calls.job)
    jobs = _method(job_calls.jobs)
    why = _method(job_calls.why)
    cancel = _method(job_calls.cancel)
    hold = _method(job_calls.hold)
    release = _method(job_calls.release)
    requeue = _method(job_calls.requeue)
    change = _method(job_calls.change)
    wait = _method(job_calls.wait)
    output = _method(output_calls.output)
    delete_output = _method(output_calls.delete_output)
    output_sizes = _method(output_calls.output_sizes)
    hosts = _method(cluster_calls.hosts)
    drain = _method(cluster_calls.drain)
    plan_maintenance = _method(cluster_calls.plan_maintenance)
    undrain = _method(cluster_calls.undrain)
    reclaim = _method(cluster_calls.reclaim)
    remove_host = _method(cluster_calls.remove_host)
    pools = _method(cluster_calls.pools)
    budgets = _method(cluster_calls.budgets)
    seed = _method(cluster_calls.seed)
    set_up = _method(cluster_calls.set_up)
    report = _method(report_calls.report)
    starvation = _method(cluster_calls.starvation)
    usage = _method(cluster_calls.usage)
    whoami = _method(cluster_calls.whoami)
    create_token = _method(cluster_calls.create_token)
    tokens = _method(cluster_calls.tokens)
    revoke_token = _method(cluster_calls.revoke_token)
    sign_in_link = _method(cluster_calls.sign_in_link)
    journal = _method(cluster_calls.journal)
    me = _method(budget_calls.me)
    change_budget = _method(budget_calls.change_budget)
    planned_changes = _method(budget_calls.planned_changes)
    call_off = _method(budget_calls.call_off)
    past_changes = _method(budget_calls.past_changes)
    configuration = _method(budget_calls.configuration)
    apply = _method(budget_calls.apply)
    people = _method(budget_calls.people)
    import_people = _method(budget_calls.import_people)
    remove_person = _method(budget_calls.remove_person)

    def logs(
        self, job: JobId, *, follow: bool = False, on_gap: OnGap | None = None
    ) -> Iterator[OutputChunk]:
        """A job's output, marked by run, host and stream. With `follow`, until the job ends.

        Where some is missing, `on_gap` is called. With none, a warning is logged.
        """
        return self._stream(output_calls.logs(job, follow=follow, on_gap=on_gap))

    def decisions(
        self, cursor: str = "", *, job: int | None = None, follow: bool = False
    ) -> "Subscription":
        """Decisions in order. With `follow` it waits for more: for ever, or until `job` ends."""
        from tenure.services.client.subscription import decisions

        return Subscription(self._stream(decisions(cursor, job, follow)), cursor)


class Job:
    """A job that was submitted. `accepted` is how it stood at that moment."""

    def __init__(self, client: Client, accepted: JobView) -> None:
        self._client, self.accepted, self.id = client, accepted, accepted.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> JobView:
        return self._client.job(self.id)

    def wait(self, timeout: Duration | None = None) -> JobView:
        return self._client.wait(self.id, timeout)

    def cancel(self) -> JobView:
        return self._client.cancel(self.id)

    def why(self) -> Why:
        return self._client.why(self.id)

    def output(self, *, stream: str | None = None, on_gap: OnGap | None = None) -> str:
        return self._client.output(self.id, stream=stream, on_gap=on_gap)

    def logs(self, *, follow: bool = False, on_gap: OnGap | None = None) -> Iterator[OutputChunk]:
        return self._client.logs(self.id, follow=follow, on_gap=on_gap)


class Subscription(Iterator["Published"]):
    """Decisions, each once. Keep `cursor` after handling one, and pass it later to resume."""

    def __init__(self, decisions: Iterator["Published"], cursor: str) -> None:
        self._decisions, self.cursor = decisions, cursor

    def __next__(self) -> "Published":
        published = next(self._decisions)
        self.cursor = f"{published.step}.{published.index}"
        return published
