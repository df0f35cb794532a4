"""The tokens that hosts get with a join token. An agent makes up the secret, and sends its hash."""

from sqlalchemy import bindparam, func, insert, select, update

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.tokens import VALID, next_time, view_of
from tenure.projections.sql.tables import tokens
from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.protocol import Conflict
from tenure.schemas.times import wall_clock

_OF_HOST = VALID.where(tokens.c.role == Role.AGENT.value, tokens.c.user == bindparam("host"))


class JoinedTokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_host(self, host: str) -> list[TokenView]:
        """The host's valid tokens, however they were made."""
        found = await self._database.read(_OF_HOST, host=host, now=wall_clock())
        return [view_of(row._asdict()) for row in found]

    async def claim(self, host: str, digest: str, caller: TokenView, is_known: bool) -> None:
        """Give the host a token. It is safe to repeat, and of two claims to a name only one wins.

        If `caller` is a join token, the host must have none and not be known to the cluster. Else
        it is the host's own, which is revoked in the same transaction.
        """
        async with self._database.write("tokens") as transaction:
            found = await transaction.execute(_OF_HOST, {"host": host, "now": wall_clock()})
            held = {row.digest: row.id for row in found}
            if digest in held:
                return
            if caller.role is Role.JOIN and (is_known or held):
                raise Conflict(_why_taken(host, is_known, min(held.values(), default=0)))
            if caller.role is Role.AGENT and caller.id not in held.values():
                raise Conflict(f"token {caller.id} of {host} has been replaced or revoked.")
            if await transaction.scalar(select(tokens.c.id).where(tokens.c.digest == digest)):
                raise Conflict("that secret has been used before. Start the agent again.")
            id = (await transaction.scalar(select(func.max(tokens.c.id))) or 0) + 1
            how = "joined with" if caller.role is Role.JOIN else "replaces"
            row = {"id": id, "digest": digest, "user": host, "role": Role.AGENT.value}
            row |= {
                "created": await next_time(transaction),
                "made_note": f"{how} token {caller.id}",
            }
            await transaction.execute(
                insert(tokens), row | {"joined_with": caller.joined_with or caller.id}
            )
            if caller.role is Role.AGENT:
                ended = {"revoked": await next_time(transaction), "revoked_note": "it was rotated"}
                await transaction.execute(
                    update(tokens).where(tokens.c.id == caller.id).values(ended)
                )

    async def ask_rotation(self, id: int) -> None:
        asking = update(tokens).where(tokens.c.id == id, tokens.c.rotation_asked.is_(None))
        async with self._database.write("tokens") as transaction:
            await transaction.execute(asking.values(rotation_asked=wall_clock()))


def _why_taken(host: str, is_known: bool, token: int) -> str:
    fact, free = f"{host} has token {token} already", f"run `tenure token revoke {token}`"
    if is_known:
        fact, free = (
            f"{host} has joined before",
            f"run `tenure hosts remove {host}` once it is lost",
        )
    return (
        f"{fact}, and a join token is only for new hosts. If this is another machine, give it "
        f"another --name. If it was reinstalled, {free}, or give it a token from "
        f"`tenure token create --host {host}`."
    )
