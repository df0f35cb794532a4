"""Random keys that all of a cluster's APIs share. Each is made when it is first needed."""

import secrets

from sqlalchemy import insert, select

from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import keys

# Two times are kept in the same table. A run that started by this one may have been given its
# credential by 0.1.0, which did not include the start time in it.
LAST_UNDATED_RUN = "last undated run"
# When the store was found empty although the journal had jobs. It is absent if that never was so.
FOUND_EMPTY = "found empty"


async def shared_key(database: Database, name: str, first: bytes | None = None) -> bytes:
    """The key of that name. A missing one is set to `first`, or to random bytes."""
    query = select(keys.c.secret).where(keys.c.name == name)
    if found := await database.read(query):
        return bytes(found[0].secret)
    async with database.write("keys") as transaction:
        if (secret := await transaction.scalar(query)) is None:
            secret = first or secrets.token_bytes()
            await transaction.execute(insert(keys), {"name": name, "secret": secret})
    return bytes(secret)
