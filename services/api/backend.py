"""All that the routes of one API share."""

from msgspec.structs import replace

from tenure.projections.folds.jobs import Job
from tenure.projections.sql.database import Database
from tenure.projections.sql.store import Environments, Output, Tokens
from tenure.schemas.api import JobView, TokenView
from tenure.services.api.asking import Asker
from tenure.services.api.authentication import Authenticator
from tenure.services.api.bell import Bell
from tenure.services.api.follower import Follower
from tenure.services.api.lookup import Lookup
from tenure.services.api.rights import Action, reaches
from tenure.services.api.starvation import StarvationWatch
from tenure.services.api.views import Views, run_views


class Backend:
    def __init__(self, follower: Follower, database: Database) -> None:
        self.follower = follower
        self.database = database
        self.cluster = follower.cluster
        self.bell: Bell = follower.bell
        self.asker = Asker(follower)
        self.lookup = Lookup(follower, database)
        self.starvation = StarvationWatch(follower, database)
        self.tokens = Tokens(database)
        self.environments = Environments(database)
        self.output = Output(database)
        self.authenticator = Authenticator(self.tokens)

    def views(self) -> Views:
        """Of this moment: do not use them once the follower has moved on."""
        return Views(self.cluster, self.follower.now())

    async def job_view(self, job: Job, token: TokenView) -> JobView:
        view = self.views().job(job, reaches(token, Action.READ_PRIVATE, job.request.user))
        return replace(view, runs=run_views(await self.lookup.runs(job.id, range(1, job.runs + 1))))
