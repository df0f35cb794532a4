"""Tokens. Only the hash of a secret is kept; a secret is random, so a plain hash will do."""

import hashlib
import secrets
import time
from typing import Any

import msgspec
from sqlalchemy import bindparam, func, insert, select, update

from tenure.projections.sql.database import Database
from tenure.projections.sql.rows import json_text
from tenure.projections.sql.tables import tokens
from tenure.schemas.api import Role, TokenRequest, TokenView
from tenure.schemas.units import SECOND, seconds

PREFIX = "tenure_"  # so that a scanner for leaked secrets can know one
SECRET_BYTES = 32

_VALID = select(tokens).where(tokens.c.revoked.is_(None))
_BY_DIGEST = _VALID.where(tokens.c.digest == bindparam("digest"))


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, request: TokenRequest) -> TokenView:
        secret, now = PREFIX + secrets.token_urlsafe(SECRET_BYTES), int(time.time() * SECOND)
        async with self._database.write("tokens") as transaction:
            id = 1 + (await transaction.scalar(select(func.max(tokens.c.id))) or 0)
            row = {"id": id, "digest": digest_of(secret), "created": now, "user": request.user}
            rights = {"role": request.role.value, "budgets": json_text(request.budgets)}
            await transaction.execute(insert(tokens), row | rights)
        return TokenView(id, request.user, request.role, request.budgets, seconds(now), secret)

    async def find(self, secret: str) -> TokenView | None:
        found = await self._database.read(_BY_DIGEST, digest=digest_of(secret))
        return _view(found[0]) if found else None

    async def all(self) -> list[TokenView]:
        return [_view(row) for row in await self._database.read(_VALID.order_by(tokens.c.id))]

    async def revoke(self, id: int) -> TokenView | None:
        """Give the token, if there ever was one with this id."""
        since = func.coalesce(tokens.c.revoked, int(time.time() * SECOND))
        revoking = update(tokens).where(tokens.c.id == id).values(revoked=since).returning(tokens)
        async with self._database.write("tokens") as transaction:
            row = (await transaction.execute(revoking)).first()
        return _view(row) if row else None


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _view(row: Any) -> TokenView:
    budgets = tuple(msgspec.json.decode(row.budgets))
    return TokenView(row.id, row.user, Role(row.role), budgets, seconds(row.created))
