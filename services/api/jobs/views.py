"""Builds the JSON views of jobs, runs and arrays.

The core knows an array only as its tasks, each a job with its own id. The API also shows an array
as one job, whose id is that of its first task.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import asdict, astuple, replace

from tenure.projections.runs import RunSummary
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.http.job_options import needs_view, options_view
from tenure.schemas.http.jobs import (
    EndpointView,
    GrantView,
    JobSummary,
    JobView,
    RoleView,
    RunView,
    WaitsFor,
)
from tenure.schemas.http.people import TokenView
from tenure.schemas.jobs import JobRequest, JobState, Member, Milestones, Why
from tenure.schemas.notation import format_indices
from tenure.schemas.units import MiB, Millis, amount_of, seconds, seconds_or_none
from tenure.schemas.wording import plural
from tenure.services.api.auth.roles import Action, is_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.policy.explain.explainer import Explainer
from tenure.services.policy.notifications import restart_warning
from tenure.services.policy.runs.hangs import hang_warning

Summary = TypeVar("Summary", bound=JobSummary)


class JobViews:
    """Builds views as of one moment. No method awaits, so no step is folded in between."""

    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self._cluster = cluster
        self._now = now

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self._cluster, self._now)

    def summary(
        self, job: Job, last: RunSummary | None = None, private: bool = False
    ) -> JobSummary:
        """`last` is the job's latest run. `private` adds its command and options."""
        request, is_held = job.request, job.held and job.ended is None
        granted = _least_granted(last.members) if last else None
        asked, exited = job.why.find(c.Requested), job.why.find(c.Exited)
        return JobSummary(
            id=job.id,
            name=request.name,
            state=job.state,
            user=request.user,
            budget=job.budget,
            gpus=job.gpus,
            min_runtime=seconds(job.min_runtime),
            submitted=seconds(job.submitted),
            run=job.runs,
            hosts=job.run.hosts if job.run else (),
            exit_code=job.exit_code,
            reason=self.explainer.brief(job) if job.state is JobState.QUEUED else job.reason,
            start_by=seconds(job.reservation.start_by) if job.reservation else None,
            started=seconds(last.start) if last else None,
            ended=seconds_or_none(job.ended),
            time_limit=seconds_or_none(request.time_limit),
            last_hosts=tuple(member.host for member in last.members) if last else (),
            cpus=granted[0] if granted else None,
            memory_mib=granted[1] if granted else None,
            gpu_count=request.gpus,
            needs=needs_view(request.needs),
            pool=job.pool,
            pools=job.pools,
            priority=request.priority,
            comment=request.comment,
            after=request.after,
            retries=request.retries,
            held=is_held,
            held_by=job.held_by if is_held else None,
            waits_for=self._waits_for(job),
            warning=self._warning(job),
            array=job.array,
            array_index=job.index,
            array_limit=request.array.limit if request.array else 0,
            indices=None,
            tasks=None,
            options=options_view(request) if private else None,
            requeue=request.requeue,
            outcome=job.run.stopping_as if job.run else last.outcome if last else None,
            cancelled_by=asked.by if asked and asked.kind is c.RequestKind.CANCELLED else None,
            work_lost=seconds(job.work_lost),
            suspended=job.image is not None,
            out_of_memory=bool(exited and exited.out_of_memory),
            stalled=bool(exited and exited.stalled),
            roles=_role_views(request, private) if request.roles else (),
            begin=seconds_or_none(request.begin or None),
            max_failures=request.max_failures,
            grants=_grant_views(last.members) if last and _differ(last.members) else (),
        )

    def job(self, job: Job, runs: Sequence[RunSummary], private: bool) -> JobView:
        command = job.request.command if private else None
        return JobView(
            *astuple(self.summary(job, runs[-1] if runs else None, private)),
            grace=seconds(job.grace),
            key=job.request.key,
            runs=tuple(map(_run_view, runs)),
            command=command.argv if command else None,
            folder=command.folder if command else None,
            lease=job.request.lease,
            endpoints=endpoint_views(job) if private else (),
        )

    def why(self, job: Job) -> Why:
        if job.id in self._cluster.jobs:
            return self.explainer.why(job)
        return Why(f"job {job.id} has ended as {job.state}: {job.reason}")

    def _warning(self, job: Job) -> str:
        warnings = (hang_warning(self._cluster, job), restart_warning(job))
        return " ".join(filter(None, warnings)) if job.ended is None else ""

    def _waits_for(self, job: Job) -> WaitsFor | None:
        if not job.gated or job.ended is not None:
            return None
        gate = self._cluster.gates.of(job)
        if gate.awaits:
            return WaitsFor.JOBS
        return WaitsFor.TIME if gate.begin > self._now else WaitsFor.ARRAY_LIMIT


def current_views(backend: Backend) -> JobViews:
    """Views of the present. Make new ones after any `await`, since a step may have been folded."""
    return JobViews(backend.cluster, backend.follower.now())


async def job_view(backend: Backend, selection: JobSelection, reader: TokenView) -> JobView:
    """The full view of a job with its runs, or of a whole array."""
    private = is_allowed(reader, Action.READ_PRIVATE, selection.first.request.user)
    if selection.is_array:
        task = current_views(backend).job(selection.representative, (), private)
        return array_summary(replace(task, run=0), selection.jobs)
    runs = await backend.lookup.runs_until_now(selection.first)
    return current_views(backend).job(selection.first, runs, private)


def array_summary(task_summary: Summary, tasks: Sequence[Job]) -> Summary:
    """Summarise a whole array, given the summary of its representative task."""
    counts, ends = _counts(tasks), [task.ended for task in tasks if task.ended is not None]
    reason = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    reason = f"of {plural(len(tasks), 'task')}, {reason}"
    whole = task_group_summary(task_summary, tasks)
    if task_summary.state not in (JobState.RUNNING, JobState.SUCCEEDED):
        reason += f". Task {task_summary.array_index}: {whole.reason}"
    return replace(
        whole,
        reason=reason,
        ended=seconds(max(ends)) if len(ends) == len(tasks) else None,
        hosts=tuple(dict.fromkeys(host for task in tasks if task.run for host in task.run.hosts)),
    )


def task_group_summary(one: Summary, tasks: Sequence[Job]) -> Summary:
    """Summarise several tasks of an array as one entry, given the summary of one of them."""
    indices = format_indices(task.index or 0 for task in tasks)
    one = replace(one, id=tasks[0].id, array_index=None, indices=indices, tasks=_counts(tasks))
    # The hold's own reason is dropped, since it says how to release just one task.
    return replace(one, reason=f"held by {one.held_by}") if one.held_by else one


def group_waiting_tasks(jobs: Iterable[Job]) -> list[list[Job]]:
    """Group the waiting tasks of each array that are alike enough to be listed as one entry."""
    groups = defaultdict(list)
    for job in jobs:
        if job.index is not None and job.run is None and not job.reservation:
            groups[job.gate, job.held, job.budget, job.parts, job.request.name].append(job)
    return [group for group in groups.values() if len(group) > 1]


def endpoint_views(job: Job) -> tuple[EndpointView, ...]:
    """A run that has been told to stop is about to close its ports, so none of them is ready."""
    if not ((run := job.run) and run.rendezvous):
        return ()
    views = []
    for each in run.rendezvous.endpoints:
        is_open = run.notice is None and each.host not in run.left
        is_ready = is_open and each.name in run.milestones_on.get(each.host, Milestones()).listening
        views.append(EndpointView(job.id, run.number, **asdict(each), is_ready=is_ready))
    return tuple(views)


def _role_views(request: JobRequest, private: bool) -> tuple[RoleView, ...]:
    command = request.command if private else None
    argvs = {each.role: each.argv or command.argv for each in command.roles} if command else {}
    return tuple(
        RoleView(role.name, role.leader, role.gpus, needs_view(role.needs), argvs.get(role.name))
        for role in request.roles
    )


def _grant_views(members: Sequence[Member]) -> tuple[GrantView, ...]:
    return tuple(
        GrantView(member.host, each.role, each.gpus, amount_of(each.millicpus), each.memory_mib)
        for member in members
        for each in member.roles or [member.as_role("")]
    )


def _differ(members: Sequence[Member]) -> bool:
    amounts = {(member.millicpus, member.memory_mib) for member in members}
    return bool(members[0].roles) or len(amounts) > 1


def _counts(tasks: Sequence[Job]) -> dict[JobState, int]:
    counts = Counter(task.state for task in tasks)
    return {state: counts[state] for state in JobState}


def _run_view(run: RunSummary) -> RunView:
    cpus, memory_mib = _least_granted(run.members)
    return RunView(
        run=run.run,
        start=seconds(run.start),
        protected_until=seconds(run.protected_until),
        notice=seconds_or_none(run.notice),
        end=seconds_or_none(run.end),
        outcome=run.outcome,
        exit_code=run.exit_code,
        hosts={member.host: member.gpus for member in run.members},
        gpu_part=amount_of(run.members[0].gpu_part),
        cpus=cpus,
        memory_mib=memory_mib,
        work_lost=seconds(run.work_lost),
        suspended=run.suspended,
        restored=run.restored,
        grants=_grant_views(run.members),
        exits=run.exits,
    )


def _least_granted(members: Sequence[Member]) -> tuple[float, MiB]:
    """The least CPUs and memory of any member. Defaults depend on a host's size, so they differ."""
    return amount_of(min(m.millicpus for m in members)), min(m.memory_mib for m in members)
