"""Random keys that all of a cluster's APIs share. Each is made when it is first wanted."""

import secrets

from sqlalchemy import insert, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import keys


async def shared_key(database: Database, name: str) -> bytes:
    query = select(keys.c.secret).where(keys.c.name == name)
    if found := await database.read(query):
        return bytes(found[0].secret)
    async with database.write("keys") as transaction:
        if (secret := await transaction.scalar(query)) is None:
            secret = secrets.token_bytes()
            await transaction.execute(insert(keys), {"name": name, "secret": secret})
    return bytes(secret)
