"""Jobs' environments, stored once under their hash. They may hold secrets, so they expire.

They are encrypted only with an operator's own key. Anyone who has supplied one knows to keep it,
while a backup that needed the key which `tenure up` makes could lose every waiting job.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select, update

from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.store.encryption import Keyring, is_plain
from tenure.projections.sql.tables import environments
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.units import DAY, MINUTE, Millis

KEPT_FOR = 7 * DAY  # after a job was last seen to need it, so that the job can be rerun
SAVED_AGAIN_AFTER = 10 * MINUTE
CACHED = 64


class Environment(NamedTuple):
    digest: str
    variables: bytes  # a JSON object

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Environment":
        encoded = msgspec.json.encode(without_credentials(variables), order="sorted")
        return cls(hashlib.sha256(encoded).hexdigest(), encoded)


class Environments:
    """A user's jobs mostly share one environment, so recently saved ones are cached."""

    def __init__(self, database: Database, keyring: Keyring | None = None) -> None:
        self._database = database
        self._keyring = keyring or Keyring()
        self._saved: dict[str, tuple[Millis, bytes]] = {}  # oldest first

    def unsaved(self, needed: Collection[Environment], now: Millis) -> dict[str, bytes]:
        """What `save` would write, by digest."""
        self._forget_stale(now)
        return {digest: variables for digest, variables in needed if digest not in self._saved}

    async def save(self, needed: Collection[Environment], now: Millis) -> None:
        """Store them durably. Call this before sending an event that names them."""
        if not (new := self.unsaved(needed, now)):
            return
        stored = self._keyring.encrypt if self._keyring.own else str
        rows = [{"digest": d, "variables": stored(new[d].decode()), "needed": now} for d in new]
        async with self._database.write("environments") as transaction:
            await upsert(transaction, environments, rows)
        self._saved.update((digest, (now, variables)) for digest, variables in new.items())
        for digest in list(self._saved)[:-CACHED]:
            del self._saved[digest]

    async def find(self, digest: str) -> dict[str, str] | None:
        if digest in self._saved:
            return msgspec.json.decode(self._saved[digest][1], type=dict[str, str])
        query = select(environments.c.variables).where(environments.c.digest == digest)
        found = await self._database.read(query)
        text = found[0].variables if found else None
        if text is None or not (text := text if is_plain(text) else self._keyring.decrypt(text)):
            return None
        # Release 0.1.0 stored the passwords of Kafka and the database.
        return without_credentials(msgspec.json.decode(text, type=dict[str, str]))

    async def expire(self, needed: Collection[str], now: Millis) -> None:
        """Renew the digests that live jobs need, and delete those unneeded for `KEPT_FOR`."""
        self._forget_stale(now)
        renew = update(environments).where(environments.c.digest == bindparam("each"))
        async with self._database.write("environments") as transaction:
            if needed:
                await transaction.execute(renew.values(needed=now), [{"each": d} for d in needed])
            expired = environments.c.needed < now - KEPT_FOR
            await transaction.execute(delete(environments).where(expired))

    def _forget_stale(self, now: Millis) -> None:
        fresh = now - SAVED_AGAIN_AFTER
        self._saved = {digest: each for digest, each in self._saved.items() if each[0] > fresh}
