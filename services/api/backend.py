"""All that the routes of one API share."""

from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.environments import Environments
from tenure.projections.sql.store.output import Output
from tenure.projections.sql.store.shells import Shells
from tenure.projections.sql.store.tokens import Sessions, Tokens
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.http.jobs import JobView, TokenView
from tenure.services.api.auth.authentication import Authenticator, OpenRequests
from tenure.services.api.auth.credentials import RunTokens, SignIns
from tenure.services.api.auth.roles import Action, reaches
from tenure.services.api.exec.relay import Relay
from tenure.services.api.jobs.views import Views, as_whole
from tenure.services.api.limits import Throttle
from tenure.services.api.monitoring.lag import LagWatch
from tenure.services.api.monitoring.metrics import Metrics
from tenure.services.api.monitoring.reports import Reports
from tenure.services.api.monitoring.starvation import StarvationWatch
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.late_output import LateOutputs
from tenure.services.api.replica.lookup import Lookup, Named
from tenure.services.api.replica.notifier import Bell
from tenure.services.api.replica.point_in_time import Hindsight
from tenure.services.api.replica.write_path import Asker, UsageBatches


class Backend:
    def __init__(self, follower: Follower, database: Database) -> None:
        self.follower = follower
        self.database = database
        self.cluster = follower.cluster
        self.bell: Bell = follower.bell
        self.asker = Asker(follower)
        self.usage = UsageBatches(self.asker, follower.cluster)
        self.lookup = Lookup(follower, database)
        self.reports = Reports(follower, self.lookup, database)
        self.hindsight = Hindsight(follower.log)
        self.starvation = StarvationWatch(follower, database)
        self.lag = LagWatch(follower, database)
        self.metrics = Metrics(follower, self.lag, self.starvation)
        self.throttle = Throttle()
        self.tokens = Tokens(database)
        self.environments = Environments(database)
        self.output = Output(database)
        self.late_output = LateOutputs(follower, self.lookup)
        self.shells = Shells(database)
        self.relay = Relay()
        # `tenure up` sets this, since it can look up the accounts of its own hosts.
        self.require_account: Callable[[Cluster, str], Awaitable[None]] | None = None
        self.run_tokens = RunTokens(follower, database)
        self.sign_ins = SignIns(Sessions(database), self.tokens)
        self.authenticator = Authenticator(self.tokens, self.run_tokens, self.sign_ins)
        self.open_requests = OpenRequests(self.tokens)

    async def revoke(self, tokens: Collection[int]) -> None:
        await self.tokens.revoke(*tokens)
        self.authenticator.forget_all()
        self.open_requests.cut(tokens)

    def views(self) -> Views:
        """Of this moment: do not use them once the follower has moved on."""
        return Views(self.cluster, self.follower.now())

    async def view(self, named: Named, token: TokenView) -> JobView:
        if not named.is_array:
            return await self.job_view(named.first, token)
        private = reaches(token, Action.READ_PRIVATE, named.first.request.user)
        return as_whole(replace(self.views().job(named.telling, (), private), run=0), named.jobs)

    def live_shells(self) -> dict[tuple[str, str], int]:
        """The jobs that are shells, by user and name."""
        return {
            (job.request.user, command.shell): job.id
            for job in self.cluster.live.values()
            if (command := job.request.command) and command.shell
        }

    async def job_view(self, job: Job, token: TokenView) -> JobView:
        runs = await self.lookup.runs_until_now(job)
        return self.views().job(job, runs, reaches(token, Action.READ_PRIVATE, job.request.user))
