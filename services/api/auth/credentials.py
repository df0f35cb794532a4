"""Two kinds of secret that stand in for a token: a run's credential and a browser's session."""

import hmac
import re
import secrets

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.keys import LAST_UNDATED_RUN, shared_key
from tenure.projections.sql.store.tokens import Sessions, Tokens
from tenure.schemas.http.people import LINK_LIFETIME, Link, Role, TokenView
from tenure.schemas.units import DAY, format_duration, seconds
from tenure.services.api.auth.roles import Action
from tenure.services.api.errors import Forbidden, Unauthenticated
from tenure.services.api.replica.follower import Follower

# No person's token contains a dot, so these prefixes cannot be mistaken for one.
RUN_PREFIX = "tenure_run."
LINK_PREFIX = "tenure_link."
SESSION_PREFIX = "tenure_session."

SESSION_LIFETIME = 7 * DAY
PROOF_HEADER = "tenure-proof"

_RUN_CREDENTIAL = re.compile(
    r"(?P<claim>(?P<job>[0-9]{1,18})\.(?P<run>[0-9]{1,9})(\.(?P<start>[0-9]{1,18}))?)\.[0-9a-f]+"
)


class RunTokens:
    """Issues and checks the credential with which a run calls the API about its own job.

    It is signed rather than stored, so a launch never waits for SQL.
    """

    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower = follower
        self._database = database
        self._key: bytes | None = None

    async def issue(self, job: int, run: int) -> str:
        """The credential includes the run's start, since a restored cluster reuses ids."""
        return await self._signed(f"{job}.{run}.{self._follower.cluster.live[job].running.start}")

    async def identify(self, secret: str) -> TokenView:
        parts = _RUN_CREDENTIAL.fullmatch(secret.removeprefix(RUN_PREFIX))
        if not (parts and hmac.compare_digest(secret, await self._signed(parts["claim"]))):
            raise Unauthenticated(
                "this cluster did not issue that run credential. Set TENURE_TOKEN."
            )
        id, run = int(parts["job"]), int(parts["run"])
        starts = await self._valid_starts(parts["start"])
        if (token := self._of_live_run(id, run, starts)) is None:
            await self._follower.sync()  # Another API may have issued it a moment ago.
        if token := token or self._of_live_run(id, run, starts):
            return token
        raise Unauthenticated(
            f"run {run} of job {id} is over, so its credential has expired. Set TENURE_TOKEN."
        )

    def require_own_job(self, token: TokenView, action: Action, job_in_path: object) -> None:
        """A run's credential has a researcher's rights, but only on its own job's routes.

        It may also find the endpoints of its owner's other jobs.
        """
        if token.job is None or action in (Action.IDENTIFY, Action.FIND_ENDPOINTS):
            return
        job = self._follower.cluster.jobs[token.job]
        names = set() if job.index is None else {f"{job.array}_{job.index}"}
        # The first task's id also names the whole array, which it may only look at or enter.
        if job.array != job.id or action in (Action.LOOK, Action.ENTER):
            names.add(str(job.id))
        if job_in_path not in names:
            raise Forbidden(
                f"this is the credential of job {job.id}, and is valid only for that job. For "
                "anything else, set TENURE_TOKEN to a token of your own."
            )

    async def _signed(self, claim: str) -> str:
        self._key = self._key or await shared_key(self._database, "runs")
        signed = f"{self._follower.replica.head.origin}.{claim}".encode()
        return f"{RUN_PREFIX}{claim}.{hmac.new(self._key, signed, 'sha256').hexdigest()}"

    async def _valid_starts(self, start: str | None) -> range:
        """A credential from 0.1.0 has no start. It is valid for runs begun before the upgrade."""
        if start is not None:
            return range(int(start), int(start) + 1)
        return range(int(await shared_key(self._database, LAST_UNDATED_RUN, b"0")) + 1)

    def _of_live_run(self, id: int, run: int, starts: range) -> TokenView | None:
        job = self._follower.cluster.live.get(id)
        if job is None or job.run is None or job.run.number != run or job.run.start not in starts:
            return None
        return TokenView(0, job.request.user, Role.RESEARCHER, (), seconds(job.run.start), job=id)


def session_secret(cookie: str, proof: str) -> str:
    return f"{SESSION_PREFIX}{cookie}.{proof}"


class BrowserSessions:
    """Lets a browser act for a token without storing the token.

    A browser sends a cookie to every port of its host, and users run their own servers on
    localhost. So a session's secret has two halves, each useless alone. One is a cookie, which no
    script can read. The other is a proof, which only scripts of the dashboard's own origin can
    read, and which they send as a header.
    """

    def __init__(self, sessions: Sessions, tokens: Tokens) -> None:
        self._sessions = sessions
        self._tokens = tokens

    async def create_link(self, token: TokenView) -> Link:
        code = LINK_PREFIX + secrets.token_urlsafe(24)
        await self._sessions.add(code, token.id, LINK_LIFETIME)
        return Link(token.user, code)

    async def redeem_link(self, code: str) -> TokenView:
        if token := await self._in_force(await self._sessions.take(code)):
            return token
        raise Unauthenticated(
            f"the link has been used, or is over {format_duration(LINK_LIFETIME)} old. "
            "`tenure dashboard` prints a new one."
        )

    async def start(self, token: TokenView) -> tuple[str, str]:
        """Start a session, and return its cookie and proof."""
        cookie, proof = secrets.token_urlsafe(), secrets.token_urlsafe()
        await self._sessions.add(session_secret(cookie, proof), token.id, SESSION_LIFETIME)
        return cookie, proof

    async def find(self, secret: str) -> TokenView | None:
        return await self._in_force(await self._sessions.find(secret))

    async def end(self, secret: str) -> None:
        await self._sessions.take(secret)

    async def _in_force(self, token: int | None) -> TokenView | None:
        return None if token is None else await self._tokens.in_force(token)
