"""Which controls a page offers. The routes that they call check again."""

from functools import cached_property

from tenure.schemas.api import JobSummary, TokenView
from tenure.schemas.config import ROOT, Config, is_within
from tenure.schemas.jobs import JobState
from tenure.services.api.rights import RIGHTS, Action, reaches, subtrees_of


class Powers:
    def __init__(self, token: TokenView, config: Config, in_the_past: bool) -> None:
        self.user = token.user
        self.may_drain = not in_the_past and Action.DRAIN in RIGHTS[token.role]
        self._token, self._config, self._in_the_past = token, config, in_the_past

    @cached_property
    def parents(self) -> list[str]:
        """The budgets inside which the caller decides, perhaps with the root."""
        subtrees = () if self._in_the_past else subtrees_of(self._token)
        names = (ROOT, *(budget.name for budget in self._config.budgets))
        return sorted(name for name in names if any(is_within(name, each) for each in subtrees))

    def over_job(self, job: JobSummary) -> dict[str, str]:
        """Each verb, and what the job is after it."""
        if self._in_the_past or job.state not in (JobState.QUEUED, JobState.RUNNING):
            return {}
        verbs = {}
        if self._reaches(Action.HOLD, job) and job.state is JobState.QUEUED:
            if not job.held:
                verbs["hold"] = "held"
            elif job.held_by in (job.user, self.user) or self._reaches(Action.OVERRULE, job):
                verbs["release"] = "released"
        if self._reaches(Action.CANCEL, job):
            verbs["cancel"] = "cancelled" if job.state is JobState.QUEUED else "told to stop"
        return verbs

    def may_read(self, job: JobSummary) -> bool:
        return reaches(self._token, Action.READ_PRIVATE, job.user)

    def _reaches(self, action: Action, job: JobSummary) -> bool:
        return reaches(self._token, action, job.user, job.budget)
