"""Each run's own credential. It is signed and not stored, so a launch waits for no SQL."""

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

RUN_PREFIX = "tenure_run."  # No person's token holds a dot.
LINK_PREFIX = "tenure_link."  # No person's token holds a dot.
SESSION_PREFIX = "tenure_session."

SESSION_LIFETIME = 7 * DAY
PROOF_HEADER = "tenure-proof"

_FORM = re.compile(
    r"(?P<claim>(?P<job>[0-9]{1,18})\.(?P<run>[0-9]{1,9})(\.(?P<start>[0-9]{1,18}))?)\.[0-9a-f]+"
)


class RunTokens:
    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower = follower
        self._database = database
        self._key: bytes | None = None

    async def issue(self, job: int, run: int) -> str:
        """For a run that is going on. It names the start, since a restore gives ids again."""
        return await self._signed(f"{job}.{run}.{self._follower.cluster.live[job].running.start}")

    async def identify(self, secret: str) -> TokenView:
        parts = _FORM.fullmatch(secret.removeprefix(RUN_PREFIX))
        if not (parts and hmac.compare_digest(secret, await self._signed(parts["claim"]))):
            raise Unauthenticated("this cluster gave no run that credential. Set TENURE_TOKEN.")
        id, run = int(parts["job"]), int(parts["run"])
        starts = await self._starts_meant_by(parts["start"])
        if (token := self._of_live_run(id, run, starts)) is None:
            await self._follower.level()  # Another API may have issued it a moment ago.
        if token := token or self._of_live_run(id, run, starts):
            return token
        raise Unauthenticated(
            f"run {run} of job {id} is over, and its credential with it. Set TENURE_TOKEN."
        )

    def require_own_job(self, token: TokenView, action: Action, named: object) -> None:
        """A run's credential has a researcher's rights, on the routes of its own job alone."""
        if token.job is None or action is Action.IDENTIFY:
            return
        job = self._follower.cluster.jobs[token.job]
        names = set() if job.index is None else {f"{job.array}_{job.index}"}
        if job.array != job.id or action in (Action.LOOK, Action.ENTER):  # Else it is the array.
            names.add(str(job.id))
        if named not in names:
            raise Forbidden(
                f"this is the credential of job {job.id}, and is good for that job alone. "
                "For anything else, set TENURE_TOKEN to a token of your own."
            )

    async def _signed(self, claim: str) -> str:
        self._key = self._key or await shared_key(self._database, "runs")
        signed = f"{self._follower.replica.head.origin}.{claim}".encode()
        return f"{RUN_PREFIX}{claim}.{hmac.new(self._key, signed, 'sha256').hexdigest()}"

    async def _starts_meant_by(self, start: str | None) -> range:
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
    def __init__(self, sessions: Sessions, tokens: Tokens) -> None:
        self._sessions = sessions
        self._tokens = tokens

    async def link(self, token: TokenView) -> Link:
        code = LINK_PREFIX + secrets.token_urlsafe(24)
        await self._sessions.add(code, token.id, LINK_LIFETIME)
        return Link(token.user, code)

    async def follow(self, code: str) -> TokenView:
        if token := await self._in_force(await self._sessions.take(code)):
            return token
        raise Unauthenticated(
            f"the link has been used, or is over {format_duration(LINK_LIFETIME)} old. "
            "`tenure dashboard` prints a new one."
        )

    async def begin(self, token: TokenView) -> tuple[str, str]:
        """A new session's cookie and proof."""
        cookie, proof = secrets.token_urlsafe(), secrets.token_urlsafe()
        await self._sessions.add(session_secret(cookie, proof), token.id, SESSION_LIFETIME)
        return cookie, proof

    async def find(self, secret: str) -> TokenView | None:
        return await self._in_force(await self._sessions.find(secret))

    async def end(self, secret: str) -> None:
        await self._sessions.take(secret)

    async def _in_force(self, token: int | None) -> TokenView | None:
        return None if token is None else await self._tokens.in_force(token)
