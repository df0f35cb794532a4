"""What every page is rendered with: the cluster, now or in the past, and the viewer's rights."""

from functools import cached_property
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.cluster import ROOT, Config, is_within
from tenure.schemas.errors import BadInput
from tenure.schemas.http.jobs import JobSummary
from tenure.schemas.http.people import TokenView
from tenure.schemas.jobs import JobState
from tenure.schemas.units import Millis, seconds
from tenure.services.api.auth.roles import RIGHTS, Action, is_allowed, managed_subtrees, may_release
from tenure.services.api.checks import unix_time
from tenure.services.api.request import ApiRequest
from tenure.services.web.budgets import Teams
from tenure.services.web.rendering import render


class Permissions:
    """Decides which controls a page offers. The routes that those call check again."""

    def __init__(self, token: TokenView, config: Config, in_the_past: bool) -> None:
        self.user = token.user
        self.may_drain = not in_the_past and Action.DRAIN in RIGHTS[token.role]
        self._token, self._config, self._in_the_past = token, config, in_the_past

    @cached_property
    def parents(self) -> list[str]:
        """The budgets whose children the viewer may change. The root may be one."""
        subtrees = () if self._in_the_past else managed_subtrees(self._token)
        names = (ROOT, *(budget.name for budget in self._config.budgets))
        return sorted(name for name in names if any(is_within(name, each) for each in subtrees))

    def job_actions(self, job: JobSummary) -> dict[str, str]:
        """The verbs that the viewer may apply to the job, each with a word for its result."""
        if self._in_the_past or job.state not in (JobState.QUEUED, JobState.RUNNING):
            return {}
        verbs = {}
        if self._is_allowed(Action.HOLD, job) and job.state is JobState.QUEUED:
            if not job.held:
                verbs["hold"] = "held"
            elif may_release(self._token, job.user, job.held_by):
                verbs["release"] = "released"
        if self._is_allowed(Action.CANCEL, job):
            verbs["cancel"] = "cancelled" if job.state is JobState.QUEUED else "told to stop"
        return verbs

    def may_read(self, job: JobSummary) -> bool:
        return is_allowed(self._token, Action.READ_PRIVATE, job.user)

    def _is_allowed(self, action: Action, job: JobSummary) -> bool:
        return is_allowed(self._token, action, job.user, job.budget)


class PageContext(NamedTuple):
    cluster: Cluster
    now: Millis
    step: int
    token: TokenView
    at: float | None = None  # The past moment that was asked for, if any.

    @property
    def pools(self) -> list[str]:
        return [pool.name for pool in self.cluster.pools_for(gpus=1)]

    def render(self, template: str, **values: object) -> str:
        config = self.cluster.config
        return render(
            template,
            at=self.at,
            now=seconds(self.now),
            step=self.step,
            window=seconds(config.policy.window),
            teams=Teams(config),
            permissions=Permissions(self.token, config, in_the_past=self.at is not None),
            **values,
        )


def current_context(request: ApiRequest) -> PageContext:
    follower = request.backend.follower
    return PageContext(follower.cluster, follower.now(), follower.step, request.user)


async def context_at(request: ApiRequest, at: float | None) -> PageContext:
    if at is None:
        return current_context(request)
    if (time := unix_time("at", at)) > request.backend.follower.now():
        raise BadInput("that time is in the future. Choose an earlier one.")
    past = await request.backend.point_in_time.at(time)
    return PageContext(past.cluster, past.time, past.head.step, request.user, at)
