"""API tokens, and the dashboard sessions that act as one.

Only a secret's hash is stored. Secrets are random, so a plain hash is enough. A token names a user
and a role, and that user's budgets are in the journal. `by` and `note` say who makes or revokes a
token and why, and every change reaches the journal through `changes_after`.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Executable, bindparam, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import identities, sessions, tokens
from tenure.schemas.events import TokenChanged
from tenure.schemas.http.people import Role, TokenRequest, TokenView
from tenure.schemas.http.tokens import JOIN_PREFIX, PREFIX, digest_of, new_secret
from tenure.schemas.times import wall_clock
from tenure.schemas.units import SECOND, Millis, seconds, seconds_or_none

MAX_SESSIONS_PER_TOKEN = 100

_PEOPLES_ROLES = [r.value for r in (Role.RESEARCHER, Role.MANAGER, Role.OPERATOR, Role.AUDITOR)]
_UNEXPIRED = tokens.c.expires.is_(None) | (tokens.c.expires > bindparam("now"))
# The provider must vouch for anyone who has signed in there, whoever made their token. The
# exception is an administrator's token that no sign-in made, the way in if the provider fails.
_NEEDS_VOUCHING = (identities.c.user == tokens.c.user) & (
    tokens.c.sign_in.is_not(None) | tokens.c.role.in_(_PEOPLES_ROLES)
)
_ALL = select(tokens, identities.c.vouched_until).outerjoin(identities, _NEEDS_VOUCHING)
VALID = _ALL.where(tokens.c.revoked.is_(None), _UNEXPIRED)
_BY_DIGEST = VALID.where(tokens.c.digest == bindparam("digest"))
_VERSION = select(
    func.count(tokens.c.id) + func.count(tokens.c.revoked) + func.count(tokens.c.rotation_asked)
)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(
        self, request: TokenRequest, by: str = "", note: str = "", *, sign_in: str | None = None
    ) -> TokenView:
        return (await self.create_all([request], by, note, sign_in=sign_in))[0]

    async def create_all(
        self,
        requests: Sequence[TokenRequest],
        by: str = "",
        note: str = "",
        *,
        sign_in: str | None = None,
    ) -> list[TokenView]:
        new_secrets = [new_secret(JOIN_PREFIX if r.role is Role.JOIN else PREFIX) for r in requests]
        async with self._database.write("tokens") as transaction:
            last = await transaction.scalar(select(func.max(tokens.c.id))) or 0
            made = {"created": await next_time(transaction), "made_by": by, "made_note": note}
            rows = [
                _row(id, request, secret) | made | {"sign_in": sign_in}
                for id, (request, secret) in enumerate(
                    zip(requests, new_secrets, strict=True), last + 1
                )
            ]
            if rows:
                await transaction.execute(insert(tokens), rows)
        return [
            replace(view_of(row), secret=each) for row, each in zip(rows, new_secrets, strict=True)
        ]

    async def renew(self, id: int) -> TokenView | None:
        """Replace a token with one that has a new secret. None if it has been revoked.

        Only a renewable token gets more time, or a lifetime would limit nobody.
        """
        secret = new_secret()
        this = tokens.c.id == id, tokens.c.revoked.is_(None)
        async with self._database.write("tokens") as transaction:
            if (old := (await transaction.execute(select(tokens).where(*this))).first()) is None:
                return None
            new = (await transaction.scalar(select(func.max(tokens.c.id))) or 0) + 1
            time = await next_time(transaction)
            made = {"id": new, "digest": digest_of(secret), "created": time, "made_by": old.user}
            expires = wall_clock() + old.renews_for if old.renews_for else old.expires
            row = old._asdict() | made | {"made_note": f"renews token {id}", "expires": expires}
            await transaction.execute(insert(tokens), row | {"last_used": None})
            how = {"revoked": time, "revoked_by": old.user, "revoked_note": f"renewed as {new}"}
            await transaction.execute(update(tokens).where(*this).values(how))
        return (token := await self.with_id(new)) and replace(token, secret=secret)

    async def has_sign_in(self, nonce: str) -> bool:
        return bool(await self._database.read(select(1).where(tokens.c.sign_in == nonce)))

    async def from_sign_ins(self, user: str) -> list[TokenView]:
        query = VALID.where(tokens.c.user == user, tokens.c.sign_in.is_not(None))
        return [
            view_of(row._asdict()) for row in await self._database.read(query, now=wall_clock())
        ]

    async def find(self, secret: str) -> TokenView | None:
        return await self._one(_BY_DIGEST, digest=digest_of(secret), now=wall_clock())

    async def version(self) -> int:
        """A counter that rises whenever a token is made, revoked or asked to be rotated."""
        return int((await self._database.read(_VERSION))[0][0])

    async def in_force(self, id: int) -> TokenView | None:
        return await self._one(VALID.where(tokens.c.id == id), now=wall_clock())

    async def with_id(self, id: int) -> TokenView | None:
        """The token, even if it has expired or was revoked."""
        return await self._one(_ALL.where(tokens.c.id == id))

    async def all(self) -> list[TokenView]:
        found = await self._database.read(VALID.order_by(tokens.c.id), now=wall_clock())
        return [view_of(row._asdict()) for row in found]

    async def with_ended(self) -> list[TokenView]:
        """Every token, even those that have expired or were revoked."""
        found = await self._database.read(_ALL.order_by(tokens.c.id))
        return [view_of(row._asdict()) for row in found]

    async def administrators(self) -> set[str]:
        query = VALID.where(tokens.c.role == Role.ADMIN.value)
        return {row.user for row in await self._database.read(query, now=wall_clock())}

    async def ends_among(self, ids: Collection[int]) -> dict[int, float]:
        """When each of these tokens ends or has ended, in seconds, if it ever does."""
        times = tokens.c.revoked, tokens.c.expires, identities.c.vouched_until
        query = _ALL.where(tokens.c.id.in_(ids), func.coalesce(*times).is_not(None))
        found = [view_of(row._asdict()) for row in await self._database.read(query)]
        return {each.id: 0 if each.revoked else each.expires or 0 for each in found}

    async def revoke(self, *ids: int, by: str = "", note: str = "") -> None:
        wanted = tokens.c.id.in_(ids), tokens.c.revoked.is_(None)
        async with self._database.write("tokens") as transaction:
            how = {"revoked": await next_time(transaction), "revoked_by": by, "revoked_note": note}
            await transaction.execute(update(tokens).where(*wanted).values(how))

    async def save_uses(self, times: Mapping[int, Millis]) -> None:
        """Save when tokens were last used, by id, and extend those that are renewable."""
        if not times:
            return
        is_later = func.coalesce(tokens.c.last_used, 0) < bindparam("time")
        expires = func.coalesce(tokens.c.renews_for + bindparam("time"), tokens.c.expires)
        saving = update(tokens).where(tokens.c.id == bindparam("token"), is_later)
        uses = [{"token": id, "time": time} for id, time in times.items()]
        async with self._database.write("tokens") as transaction:
            await transaction.execute(
                saving.values(last_used=bindparam("time"), expires=expires), uses
            )

    async def changes_after(self, order: tuple[Millis, int, bool]) -> list[TokenChanged]:
        """Each making and revoking that came after the one with this `order`, oldest first."""
        recent = (tokens.c.created >= order[0]) | (tokens.c.revoked >= order[0])
        found = await self._database.read(select(tokens).where(recent))
        changes = (each for row in found for each in _changes(row) if each.order > order)
        return sorted(changes, key=lambda change: change.order)

    async def _one(self, query: Executable, **parameters: Any) -> TokenView | None:
        found = await self._database.read(query, **parameters)
        return view_of(found[0]._asdict()) if found else None


async def next_time(transaction: AsyncConnection) -> Millis:
    """Now, but later than every earlier change, even if it was made by another machine's clock."""
    latest = await transaction.execute(
        select(func.max(tokens.c.created), func.max(tokens.c.revoked))
    )
    return max([wall_clock(), *(time + 1 for time in latest.one() if time is not None)])


def _changes(row: Any) -> Iterator[TokenChanged]:
    token = row.id, row.user, row.role
    yield TokenChanged(
        *token, row.created, False, row.made_by or "", row.made_note or "", row.expires
    )
    if row.revoked is not None:
        yield TokenChanged(*token, row.revoked, True, row.revoked_by or "", row.revoked_note or "")


def _row(id: int, request: TokenRequest, secret: str) -> dict[str, object]:
    now, lifetime = wall_clock(), request.lifetime
    return {
        "id": id,
        "digest": digest_of(secret),
        "user": request.user,
        "role": request.role.value,
        "expires": None if lifetime is None else now + round(lifetime * SECOND),
        "renews_for": round(lifetime * SECOND) if lifetime and request.renewable else None,
    }


def view_of(row: Mapping[str, Any]) -> TokenView:
    ends = [time for time in (row["expires"], row.get("vouched_until")) if time is not None]
    return TokenView(
        *(row["id"], row["user"], Role(row["role"]), (), seconds(row["created"])),
        expires=seconds_or_none(min(ends, default=None)),
        made_by=row["made_by"] or "",
        note=row["made_note"] or "",
        last_used=seconds_or_none(row.get("last_used")),
        revoked=seconds_or_none(row.get("revoked")),
        revoked_by=row.get("revoked_by") or "",
        joined_with=row.get("joined_with"),
        rotation_asked=seconds_or_none(row.get("rotation_asked")),
        renews_for=seconds_or_none(row["renews_for"]),
        signed_in=row["sign_in"] is not None,
    )


class Sessions:
    """Dashboard sessions and sign-in links. Each ends when its token does."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, secret: str, token: int, lifetime: Millis) -> None:
        """If the token has too many, those that would expire soonest are deleted."""
        own = select(sessions.c.digest).where(sessions.c.token == token)
        excess = own.order_by(sessions.c.expires.desc()).offset(MAX_SESSIONS_PER_TOKEN - 1)
        ended = (sessions.c.expires <= wall_clock()) | sessions.c.digest.in_(excess)
        row = {"digest": digest_of(secret), "token": token, "expires": wall_clock() + lifetime}
        async with self._database.write("sessions") as transaction:
            await transaction.execute(delete(sessions).where(ended))
            await transaction.execute(insert(sessions), row)

    async def find(self, secret: str) -> int | None:
        """The id of the session's token."""
        wanted = sessions.c.digest == digest_of(secret), sessions.c.expires > wall_clock()
        found = await self._database.read(select(sessions.c.token).where(*wanted))
        return int(found[0].token) if found else None

    async def take(self, secret: str) -> int | None:
        """Like `find`, but also ends the session, so that only one caller gets it."""
        if await self.find(secret) is None:  # A wrong guess must not take the write lock.
            return None
        taking = delete(sessions).where(sessions.c.digest == digest_of(secret))
        async with self._database.write("sessions") as transaction:
            token: int | None = await transaction.scalar(taking.returning(sessions.c.token))
        return token
