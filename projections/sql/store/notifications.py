"""People's settings for notifications, and the outbox from which any API sends them.

A row's key names what happened, and the row stays after it is sent. So two APIs that read the same
decision, or the many tasks of one array, add one row. A sender claims rows for a while, and if it
dies they become due again.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, select, tuple_, update

from tenure.projections.sql.database import Database, insert_all, upsert
from tenure.projections.sql.history import in_batches
from tenure.projections.sql.store.secrets import Scope
from tenure.projections.sql.tables import notification_position as position
from tenure.projections.sql.tables import notification_settings as settings
from tenure.projections.sql.tables import notifications as outbox
from tenure.projections.sql.tables import secrets as secret_rows
from tenure.schemas.notifications import DEFAULT_EVENTS
from tenure.schemas.units import DAY, Millis

KEPT_FOR = DAY  # after it was sent, and for as long as its job is live
_IS_WAITING = outbox.c.done.is_(None)


class Subscriber(NamedTuple):
    """One person's settings. They hear of nothing up to `step`, when they first set any."""

    mail: str = ""
    has_chat: bool = False
    events: tuple[str, ...] = DEFAULT_EVENTS
    step: int = 0


class Recipient(NamedTuple):
    """`address` is a job's own `notify_to`. If it is empty, the person's settings say where."""

    user: str
    channel: str
    address: str


class Notification(NamedTuple):
    """`job` is the id of a job or a whole array. `run` is 0 for what is told only once."""

    job: int
    run: int
    event: str
    reason: str
    added: Millis


class Claim(NamedTuple):
    """Notifications that are to go out as one message, which `number` names."""

    number: int
    notifications: list[Notification]
    tries: int


class Subscribers:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self, only: str | None = None) -> dict[str, Subscriber]:
        chats = select(secret_rows.c.owner).where(secret_rows.c.scope == Scope.CHAT.value)
        query = select(settings, settings.c.user.in_(chats).label("has_chat"))
        found = await self._database.read(query.where(settings.c.user == only) if only else query)
        return {
            row.user: Subscriber(row.mail, row.has_chat, tuple(row.events.split()), row.step)
            for row in found
        }

    async def find(self, user: str) -> Subscriber | None:
        return (await self.all(only=user)).get(user)

    async def put(self, user: str, mail: str, events: Sequence[str], step: int) -> None:
        row = {"user": user, "mail": mail, "events": " ".join(events), "step": step}
        async with self._database.write("notifications") as transaction:
            await upsert(transaction, settings, [row])

    async def remove(self, user: str) -> None:
        async with self._database.write("notifications") as transaction:
            for table in (settings, outbox):
                await transaction.execute(delete(table).where(table.c.user == user))


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def position(self) -> int | None:
        """The last step whose notifications were added."""
        found = await self._database.read(select(position.c.step))
        return int(found[0].step) if found else None

    async def add(self, new: Sequence[tuple[Recipient, Notification]], step: int) -> None:
        """Add those that it lacks and move the position, in one transaction."""
        rows = {(*n[:3], to.channel): _row(to, n) for to, n in reversed(new)}
        async with self._database.write("notifications") as transaction:
            for jobs in in_batches({each.job for _, each in new}):
                known = select(*outbox.primary_key).where(outbox.c.job.in_(jobs))
                for key in await transaction.execute(known):
                    rows.pop(tuple(key), None)
            await insert_all(transaction, outbox, list(rows.values()))
            reached = await transaction.scalar(select(position.c.step)) or 0
            await upsert(transaction, position, [{"id": 1, "step": max(step, reached)}])

    async def note_test(self, to: Recipient, now: Millis) -> None:
        """Record a message that is about no job, so that `recent_messages` counts it."""
        row = _row(to, Notification(0, now, "", "", now)) | {"message": now, "done": now}
        async with self._database.write("notifications") as transaction:
            await upsert(transaction, outbox, [row])

    async def next_due(self) -> dict[Recipient, Millis]:
        """When each may be sent to, oldest first. A new row waits for a claim or a pause to end."""
        to = tuple(outbox.c[Recipient._fields])
        query = select(*to, func.max(outbox.c.due).label("due")).where(_IS_WAITING).group_by(*to)
        found = await self._database.read(query.order_by(func.min(outbox.c.added)))
        return {Recipient(row.user, row.channel, row.address): row.due for row in found}

    async def recent_messages(self, user: str, channel: str, since: Millis) -> list[Millis]:
        """When each was sent, oldest first."""
        sent = outbox.c.user == user, outbox.c.channel == channel, outbox.c.done > since
        query = select(outbox.c.done, outbox.c.message).where(*sent).distinct()
        return sorted(row.done for row in await self._database.read(query))

    async def claim(self, to: Recipient, now: Millis, until: Millis) -> Claim | None:
        """All that waits for the recipient, unless another API was first."""
        waiting, number = _waiting_for(to), secrets.randbits(62)
        query = select(outbox).where(waiting).order_by(outbox.c.added, outbox.c.job)
        async with self._database.write("notifications") as transaction:
            rows = (await transaction.execute(query)).all()
            if not rows or any(row.due > now for row in rows):
                return None
            await transaction.execute(
                update(outbox).where(waiting).values(due=until, message=number)
            )
        found = [Notification(r.job, r.run, r.event, r.reason, r.added) for r in rows]
        return Claim(number, found, max(row.tries for row in rows))

    async def extend(self, claim: Claim, until: Millis) -> None:
        await self._update(claim, due=until)

    async def finish(self, claim: Claim, now: Millis) -> None:
        await self._update(claim, done=now, fault="")

    async def postpone(self, claim: Claim, until: Millis, fault: str) -> None:
        await self._update(claim, due=until, tries=claim.tries + 1, fault=fault)

    async def give_up(self, added_before: Millis, now: Millis) -> int:
        """Return the number of rows. Only those that have been tried are given up."""
        old = _IS_WAITING, outbox.c.added < added_before, outbox.c.tries > 0
        async with self._database.write("notifications") as transaction:
            return (await transaction.execute(update(outbox).where(*old).values(done=now))).rowcount

    async def status(self, user: str) -> tuple[int, str]:
        """How many of the user's notifications wait, and the latest fault of any not delivered."""
        own = outbox.c.user == user
        faults = select(outbox.c.fault).where(own, outbox.c.fault != "")
        last = await self._database.read(faults.order_by(outbox.c.due.desc()).limit(1))
        waiting = await self._database.read(select(func.count()).where(own, _IS_WAITING))
        return waiting[0][0], last[0].fault if last else ""

    async def expire(self, is_live: Callable[[int], bool], now: Millis) -> None:
        is_old = outbox.c.done < now - KEPT_FOR
        old = await self._database.read(select(outbox.c.job).where(is_old).distinct())
        for jobs in in_batches([row.job for row in old if not is_live(row.job)]):
            async with self._database.write("notifications") as transaction:
                await transaction.execute(delete(outbox).where(is_old, outbox.c.job.in_(jobs)))

    async def _update(self, claim: Claim, **values: object) -> None:
        claimed = update(outbox).where(_IS_WAITING, outbox.c.message == claim.number)
        async with self._database.write("notifications") as transaction:
            await transaction.execute(claimed.values(values))


def _waiting_for(to: Recipient) -> ColumnElement[bool]:
    return _IS_WAITING & (tuple_(*outbox.c[Recipient._fields]) == tuple(map(str, to)))


def _row(to: Recipient, notification: Notification) -> dict[str, object]:
    unsent = {"due": notification.added, "tries": 0, "message": 0, "fault": "", "done": None}
    return to._asdict() | notification._asdict() | unsent
