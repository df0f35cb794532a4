"""Named secrets of people and of budgets, and people's chat URLs. Every value is encrypted.

A budget is known only by its name, which a move changes and a new budget may take over. So each
row says as of which step its owner had that name, and `follow_budgets` brings the rows up to date.
"""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, select, tuple_, update

from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.rows import values_of
from tenure.projections.sql.store.encryption import Keyring, key_id_in
from tenure.projections.sql.tables import secrets
from tenure.schemas.config.changes import Verb, budget_name_after
from tenure.schemas.config.cluster import is_within, parent_of
from tenure.schemas.decisions import ChangeBudget, Configure, Published
from tenure.schemas.errors import BadInput
from tenure.schemas.http.secrets import SecretView
from tenure.schemas.secrets import MAX_SECRETS_PER_OWNER
from tenure.schemas.times import wall_clock
from tenure.schemas.units import Millis, seconds


class Scope(StrEnum):
    PERSON = "person"
    BUDGET = "budget"
    CHAT = "chat"  # a person's chat URL, which no job can ask for


class Owner(NamedTuple):
    scope: Scope
    name: str


class AsOf(NamedTuple):
    """A step, and the version that the configuration had then."""

    step: int
    version: int


def budgets_above(budget: str) -> list[Owner]:
    """The budget and then its ancestors, which is the order in which a job's secret is sought."""
    return [Owner(Scope.BUDGET, budget), *budgets_above(parent_of(budget))] if budget else []


class Secrets:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    async def put(self, owner: Owner, name: str, value: str, by: str, as_of: AsOf) -> SecretView:
        row = {"scope": owner.scope.value, "owner": owner.name, "name": name, "set_by": by}
        stamp = {"value": self._keyring.encrypt(value), "time": (now := wall_clock())}
        others = select(func.count()).where(_of([owner]), secrets.c.name != name)
        async with self._database.write("secrets") as transaction:
            if (await transaction.execute(others)).scalar_one() >= MAX_SECRETS_PER_OWNER:
                raise BadInput(
                    f"{owner.name} has {MAX_SECRETS_PER_OWNER} secrets, which is the limit. "
                    "Remove one with `tenure secret remove`."
                )
            await upsert(transaction, secrets, [row | stamp | as_of._asdict()])
        return _view(owner.scope, owner.name, name, by, now)

    async def remove(self, owner: Owner, name: str) -> bool:
        """Return whether there was one."""
        removal = delete(secrets).where(_of([owner]), secrets.c.name == name)
        async with self._database.write("secrets") as transaction:
            return bool((await transaction.execute(removal)).rowcount)

    async def remove_all(self, *owners: Owner) -> None:
        async with self._database.write("secrets") as transaction:
            await transaction.execute(delete(secrets).where(_of(owners)))

    async def values(
        self, owners: Sequence[Owner], names: Collection[str], set_before: Millis | None = None
    ) -> dict[str, str]:
        """Each name's value from the first owner who has it. One that is lost is left out."""
        query = select(secrets).where(_of(owners), secrets.c.name.in_(names))
        if set_before is not None:
            query = query.where(secrets.c.time <= set_before)
        rows = await self._database.read(query)
        last_first = sorted(rows, key=lambda row: -owners.index((row.scope, row.owner)))
        stored = {row.name: row.value for row in last_first}
        return {name: text for name in stored if (text := self._keyring.decrypt(stored[name]))}

    async def listed(self, user: str) -> list[SecretView]:
        """The user's secrets and those of every budget, but for any that are lost."""
        query = select(*secrets.c["scope", "owner", "name", "set_by", "time"]).where(
            _of([Owner(Scope.PERSON, user)]) | (secrets.c.scope == Scope.BUDGET.value),
            key_id_in(secrets.c.value).in_(list(self._keyring.keys())),
        )
        rows = await self._database.read(query)
        views = [_view(row.scope, row.owner, row.name, row.set_by, row.time) for row in rows]
        return sorted(views, key=lambda view: (view.budget or "", view.name))

    async def stale_since(self, now: AsOf) -> int | None:
        """The oldest step of a budget's secret, among those that `follow_budgets` must update."""
        found = await self._database.read(select(func.min(secrets.c.step)).where(_is_stale(now)))
        step: int | None = found[0][0]
        return step

    async def follow_budgets(self, changes: Sequence[Published], now: AsOf) -> None:
        """Move secrets with their budgets, and delete those of budgets that were removed."""
        async with self._database.write("secrets") as transaction:
            stale = select(secrets.c.owner, secrets.c.step).where(_is_stale(now)).distinct()
            moved = []
            for budget, step in (await transaction.execute(stale)).all():
                new = _name_after(budget, (each for each in changes if each.step > step))
                if new != budget:
                    these = _of([Owner(Scope.BUDGET, budget)]), secrets.c.step == step
                    removal = delete(secrets).where(*these).returning(secrets)
                    rows = (await transaction.execute(removal)).all()
                    moved += [values_of(row) | {"owner": new} for row in rows if new]
            await upsert(transaction, secrets, moved)
            await transaction.execute(update(secrets).where(_is_stale(now)).values(now._asdict()))


def _of(owners: Iterable[Owner]) -> ColumnElement[bool]:
    return tuple_(secrets.c.scope, secrets.c.owner).in_([(s.value, name) for s, name in owners])


def _is_stale(now: AsOf) -> ColumnElement[bool]:
    is_older = (secrets.c.version != now.version) & (secrets.c.step <= now.step)
    return (secrets.c.scope == Scope.BUDGET.value) & is_older


def _name_after(budget: str, changes: Iterable[Published]) -> str | None:
    """None if the budget was removed, even if a later one has its name."""
    for each in changes:
        match each.decision:
            case Configure(config) if all(budget != kept.name for kept in config.budgets):
                return None
            case ChangeBudget(change):
                if change.verb is Verb.REMOVE and is_within(budget, change.budget):
                    return None
                budget = budget_name_after(budget, change)
    return budget


def _view(scope: str, owner: str, name: str, by: str, time: int) -> SecretView:
    return SecretView(name, owner if scope == Scope.BUDGET else None, by, seconds(time))
