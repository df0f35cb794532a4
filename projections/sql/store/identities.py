"""Who each person is at the site's OpenID Connect provider, and how to ask whether they still are.

A row holds the refresh token of the person's latest sign-in, encrypted. Their tokens work until
`vouched_until`, which `tokens.py` reads.
"""

from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, select, update

from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.store.encryption import Keyring
from tenure.projections.sql.tables import identities, refresh_tokens
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.times import wall_clock
from tenure.schemas.units import Millis

_REMOVED = ""  # the `sign_in` of someone who was removed, and whose name is still in use


class Identity(NamedTuple):
    """`sign_in` names the latest sign-in, so that a check of an earlier one changes nothing."""

    user: str
    issuer: str
    subject: str
    sign_in: str


class Identities:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    async def put(
        self, identity: Identity, refresh_token: str | None, until: Millis, next_check: Millis
    ) -> None:
        """A name belongs to the first subject that signs in with it, and a subject has one name."""
        user, issuer, subject, _ = identity
        sealed = refresh_token and self._keyring.encrypt(refresh_token)
        is_same_person = (identities.c.subject == subject) & (identities.c.sign_in != _REMOVED)
        related = (identities.c.user == user) | is_same_person
        query = select(identities).where(identities.c.issuer == issuer, related)
        row = identity._asdict() | {"vouched_until": until, "next_check": next_check}
        async with self._database.write("identities") as transaction:
            for known in await transaction.execute(query):
                if (known.user, known.subject) != (user, subject):
                    clash = "belongs to someone else" if known.user == user else "was yours before"
                    raise Conflict(
                        f"the provider calls you {user}, and the name {known.user} {clash} here. "
                        f"An administrator can free it with `tenure people remove {known.user}`."
                    )
            await upsert(transaction, identities, [row])
            await transaction.execute(delete(refresh_tokens).where(refresh_tokens.c.user == user))
            if sealed:
                await upsert(transaction, refresh_tokens, [{"user": user, "value": sealed}])

    async def users(self, *, not_of: str | None = None) -> list[str]:
        """Everyone who has signed in, or only those who did so at another issuer than `not_of`."""
        query = select(identities.c.user, identities.c.issuer)
        return [row.user for row in await self._database.read(query) if row.issuer != not_of]

    async def has_lapsed(self, user: str) -> bool:
        """Whether they have signed in, and the provider no longer vouches for them."""
        lapsed = identities.c.user == user, identities.c.vouched_until <= wall_clock()
        return bool(await self._database.read(select(1).where(*lapsed)))

    async def claim_due(self, issuer: str, until: Millis) -> Identity | None:
        """One whose check is due. No other API takes it before `until`.

        Some providers end a session if its refresh token is used twice.
        """
        is_due = identities.c.issuer == issuer, identities.c.next_check <= wall_clock()
        can_ask = identities.c.user.in_(select(refresh_tokens.c.user))
        query = select(*identities.c[Identity._fields]).where(*is_due, can_ask)
        query = query.order_by(identities.c.next_check).limit(1)
        if not await self._database.read(query):  # Most polls need no lock.
            return None
        async with self._database.write("identities") as transaction:
            if (row := (await transaction.execute(query)).first()) is None:
                return None
            claiming = update(identities).where(identities.c.user == row.user)
            await transaction.execute(claiming.values(next_check=until))
        return Identity(*row)

    async def refresh_token(self, identity: Identity) -> str | None:
        query = select(refresh_tokens.c.value).where(_token_of(identity))
        found = await self._database.read(query)
        return self._keyring.decrypt(found[0].value) if found else None

    async def replace_refresh_token(self, identity: Identity, token: str) -> None:
        replacing = update(refresh_tokens).where(_token_of(identity))
        async with self._database.write("identities") as transaction:
            await transaction.execute(replacing.values(value=self._keyring.encrypt(token)))

    async def schedule(
        self, identity: Identity, check: Millis, until: Millis | None = None
    ) -> bool:
        """Set the next check, and `vouched_until` if given. False if the sign-in is not current."""
        values = {"next_check": check} | ({} if until is None else {"vouched_until": until})
        setting = update(identities).where(_is_current(identity)).values(values)
        async with self._database.write("identities") as transaction:
            return bool((await transaction.execute(setting)).rowcount)

    async def end(self, identity: Identity) -> None:
        """Stop asking about the person. Their name stays theirs."""
        async with self._database.write("identities") as transaction:
            await transaction.execute(delete(refresh_tokens).where(_token_of(identity)))

    async def remove(self, user: str, *, frees_name: bool = True) -> None:
        ending = update(identities).values(sign_in=_REMOVED, vouched_until=wall_clock())
        change = delete(identities) if frees_name else ending
        async with self._database.write("identities") as transaction:
            await transaction.execute(change.where(identities.c.user == user))
            await transaction.execute(delete(refresh_tokens).where(refresh_tokens.c.user == user))


def _is_current(identity: Identity) -> ColumnElement[bool]:
    return (identities.c.user == identity.user) & (identities.c.sign_in == identity.sign_in)


def _token_of(identity: Identity) -> ColumnElement[bool]:
    return refresh_tokens.c.user.in_(select(identities.c.user).where(_is_current(identity)))
