"""Finds the jobs of a restored cluster that need something which no key here could decrypt."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import select

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.encryption import Keyring, forget_lost
from tenure.projections.sql.store.secrets import Owner, Scope, budgets_above
from tenure.projections.sql.tables import environments, secrets
from tenure.projections.state.cluster import Cluster


class Losses(NamedTuple):
    """An array is named by its id. `chats` are the people whose chat URL is lost."""

    values: int = 0
    jobs_by_secret: dict[str, list[int]] = {}  # noqa: RUF012 (It is never changed.)
    jobs_without_environment: list[int] = []  # noqa: RUF012
    chats: list[str] = []  # noqa: RUF012


async def drop_lost_values(database: Database, keyring: Keyring, cluster: Cluster) -> Losses:
    """Delete them from the restored store, so that services start. The archive still has them."""
    before = await _names(database)
    if not (count := await forget_lost(database, keyring)):
        return Losses()
    kept = await _names(database)
    digests = {row.digest for row in await database.read(select(environments.c.digest))}
    by_secret, without_environment = defaultdict[str, set[int]](set), set[int]()
    for job in cluster.live.values():
        if command := job.request.command:
            owners = Owner(Scope.PERSON, job.request.user), *budgets_above(job.budget)
            for name in command.secrets:
                if all((*owner, name) not in kept for owner in owners):
                    by_secret[name].add(job.array or job.id)
            if command.environment and command.environment not in digests:
                without_environment.add(job.array or job.id)
    return Losses(
        count,
        {name: sorted(jobs) for name, jobs in sorted(by_secret.items())},
        sorted(without_environment),
        sorted(owner for scope, owner, _ in before - kept if scope == Scope.CHAT),
    )


async def _names(database: Database) -> set[tuple[str, ...]]:
    return set(map(tuple, await database.read(select(*secrets.primary_key))))
