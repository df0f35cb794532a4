"""The state that all the routes of one API process share."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.encryption import Keyring
from tenure.projections.sql.store.environments import Environments
from tenure.projections.sql.store.files import Files
from tenure.projections.sql.store.host_tokens import JoinedTokens
from tenure.projections.sql.store.identities import Identities
from tenure.projections.sql.store.notifications import Outbox, Subscribers
from tenure.projections.sql.store.output import Output
from tenure.projections.sql.store.output_tail import OutputTail
from tenure.projections.sql.store.secrets import Secrets
from tenure.projections.sql.store.shells import Shells
from tenure.projections.sql.store.tokens import Sessions, Tokens
from tenure.projections.state.cluster import Cluster
from tenure.schemas.http.exec import ShellView
from tenure.services.api.auth.authentication import Authenticator, OpenRequests
from tenure.services.api.auth.credentials import BrowserSessions, RunTokens
from tenure.services.api.auth.token_history import TokenHistory
from tenure.services.api.limits import InFlightLimiter, RateLimiter, WriteQuotas
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.last_heard import LastHeard
from tenure.services.api.replica.late_output import LateOutputIndex
from tenure.services.api.replica.lookup import Lookup
from tenure.services.api.replica.names import JobNames
from tenure.services.api.replica.point_in_time import PointInTime
from tenure.services.api.replica.write_path import EventWriter, UsageWriter

REPORTS_AT_ONCE = 2  # Each holds a database connection, and other routes need theirs.


class Backend:
    def __init__(self, follower: Follower, database: Database, keyring: Keyring) -> None:
        self.follower = follower
        self.database = database
        self.cluster = follower.cluster
        self.notifier = follower.notifier
        self.writer = EventWriter(follower)
        self.usage = UsageWriter(self.writer, follower.cluster)
        self.lookup = Lookup(follower, database)
        self.last_heard = LastHeard(follower.cluster)
        self.names = JobNames(follower, self.lookup)
        self.point_in_time = PointInTime(follower.log)
        self.rate_limiter = RateLimiter()
        self.in_flight = InFlightLimiter()
        self.write_quotas = WriteQuotas()
        self.report_slots = asyncio.Semaphore(REPORTS_AT_ONCE)
        self.tokens = Tokens(database)
        self.joined_tokens = JoinedTokens(database)
        self.identities = Identities(database, keyring)
        self.environments = Environments(database, keyring)
        self.secrets = Secrets(database, keyring)
        self.subscribers = Subscribers(database)
        self.outbox = Outbox(database)
        self.output = Output(database)
        self.output_tail = OutputTail(database)
        self.files = Files(database)
        self.late_output = LateOutputIndex(follower, self.lookup)
        self.shells = Shells(database)
        # Raises if an account is missing. Only `tenure up` sets it: its hosts are local.
        self.require_account: Callable[[Cluster, str], Awaitable[None]] | None = None
        self.run_tokens = RunTokens(follower, database)
        self.sessions = BrowserSessions(Sessions(database), self.tokens)
        self.authenticator = Authenticator(self.tokens, self.run_tokens, self.sessions)
        self.open_requests = OpenRequests(self.tokens)
        self.token_history = TokenHistory(
            self.tokens, self.writer, self.cluster, self.open_requests
        )

    async def revoke(self, tokens: Collection[int], by: str, note: str = "") -> None:
        """Revoke tokens, and abort the requests that they have open."""
        await self.tokens.revoke(*tokens, by=by, note=note)
        self.authenticator.forget_all()
        self.open_requests.abort(tokens)
        await self.token_history.record()

    async def administrators(self) -> set[str]:
        """Those who have an administrator's token, or would get one by signing in."""
        people = self.cluster.config_state.people if self.cluster.config.sign_in.issuer else {}
        by_groups = {
            n for n, each in people.items() if each.from_groups and each.from_groups.is_admin
        }
        return by_groups | await self.tokens.administrators()

    async def shells_of(self, user: str) -> dict[str, ShellView]:
        """The user's shells that are saved, queued or running, in order of name."""
        found = {each.name: each for each in await self.shells.of_user(user)}
        for (owner, name), job in self.live_shells().items():
            if owner == user:
                found[name] = replace(found.get(name) or ShellView(name), job=job)
        return {name: found[name] for name in sorted(found)}

    def live_shells(self) -> dict[tuple[str, str], int]:
        """The id of each live job that is a shell, by its user and the shell's name."""
        return {
            (job.request.user, command.shell): job.id
            for job in self.cluster.live.values()
            if (command := job.request.command) and command.shell
        }
