"""Saved shells. An archive is uploaded in pieces, and `save` then replaces the previous one."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Executable, Table, and_, delete, func, select, union
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.sql.database import Database, upsert
from tenure.projections.sql.tables import shell_pieces, shells
from tenure.schemas.errors import BadInput
from tenure.schemas.http.exec import ArchivePiece, SavedShell, ShellView
from tenure.schemas.units import DAY, Millis, seconds

KEPT_FOR = 30 * DAY  # after its last save
MAX_SHELLS = 32  # of one person


def require_room(name: str, held: Collection[str]) -> None:
    """Refuse a new shell if the user, whose shells are `held`, is at the limit."""
    if name not in held and len(held) >= MAX_SHELLS:
        raise BadInput(
            f"you have {len(held)} shells, and the limit is {MAX_SHELLS}. Use one of those in "
            "`tenure shell --list`, or delete one with `tenure shell NAME --forget`."
        )


class Shells:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_user(self, user: str) -> list[ShellView]:
        """This includes shells whose first save was interrupted, since they take room too."""
        query = select(shells.c.name, shells.c.saved, shells.c.size).where(shells.c.user == user)
        found = {row.name: ShellView(row.name) for row in await self._database.read(_names(user))}
        for row in await self._database.read(query):
            times = seconds(row.saved), seconds(row.saved + KEPT_FOR)
            found[row.name] = ShellView(row.name, None, *times, row.size)
        return list(found.values())

    async def find(self, user: str, name: str) -> SavedShell | None:
        found = await self._database.read(select(shells).where(_of(shells, user, name)))
        return SavedShell(found[0].archive, found[0].pieces, found[0].session) if found else None

    async def piece(self, user: str, name: str, archive: str, number: int) -> ArchivePiece | None:
        wanted = shell_pieces.c.archive == archive, shell_pieces.c.number == number
        query = select(shell_pieces.c.data).where(_of(shell_pieces, user, name), *wanted)
        found = await self._database.read(query)
        return ArchivePiece(archive, number, found[0].data) if found else None

    async def add_piece(self, user: str, name: str, piece: ArchivePiece, now: Millis) -> None:
        """Drops the pieces of any archive other than this one and the saved one."""
        saved = select(shells.c.archive).where(_of(shells, user, name))
        abandoned = shell_pieces.c.archive != piece.archive, shell_pieces.c.archive.not_in(saved)
        key = {"user": user, "name": name, "archive": piece.archive, "number": piece.number}
        async with self._database.write(f"shells {user}") as transaction:
            await _require_stored_room(transaction, user, name)
            own = _of(shell_pieces, user, name)
            await transaction.execute(delete(shell_pieces).where(own, *abandoned))
            await upsert(transaction, shell_pieces, [key | {"added": now, "data": piece.data}])

    async def save(self, user: str, name: str, shell: SavedShell, now: Millis) -> bool:
        """Return False, and change nothing, if a piece of the archive is missing."""
        own, current = _of(shell_pieces, user, name), shell_pieces.c.archive == shell.archive
        totals = select(func.count(), func.sum(func.length(shell_pieces.c.data)))
        async with self._database.write(f"shells {user}") as transaction:
            await _require_stored_room(transaction, user, name)
            pieces, size = (await transaction.execute(totals.where(own, current))).one()
            if pieces != shell.pieces:
                return False
            row = {"user": user, "name": name, "saved": now, "session": shell.session}
            files = {"archive": shell.archive, "pieces": pieces, "size": size or 0}
            await upsert(transaction, shells, [row | files])
            await transaction.execute(delete(shell_pieces).where(own, ~current))
        return True

    async def forget(self, user: str, name: str) -> None:
        async with self._database.write(f"shells {user}") as transaction:
            for table in (shells, shell_pieces):
                await transaction.execute(delete(table).where(_of(table, user, name)))

    async def expire(self, needed: set[tuple[str, str]], now: Millis) -> None:
        """`needed` are the users and names of shells that are queued or running."""
        pieces, old = shell_pieces.c, now - KEPT_FOR
        saved = select(shells).where(shells.c.user == pieces.user, shells.c.name == pieces.name)
        expired = select(shells.c.user, shells.c.name).where(shells.c.saved < old)
        never_saved = select(pieces.user, pieces.name).where(pieces.added < old, ~saved.exists())
        for row in await self._database.read(expired.union(never_saved)):
            if (row.user, row.name) not in needed:
                await self.forget(row.user, row.name)


async def _require_stored_room(transaction: AsyncConnection, user: str, name: str) -> None:
    require_room(name, (await transaction.scalars(_names(user))).all())


def _names(user: str) -> Executable:
    return union(
        *(select(each.c.name).where(each.c.user == user) for each in (shells, shell_pieces))
    )


def _of(table: Table, user: str, name: str) -> ColumnElement[bool]:
    return and_(table.c.user == user, table.c.name == name)
