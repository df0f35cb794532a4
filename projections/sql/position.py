"""The step that the projections have reached, and checks that it is of the right journal."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.sql import tables
from tenure.projections.sql.database import Database
from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis


class Position(Frozen, frozen=True):
    """A step's number, time and hash, and the hash of the first step, which names the cluster."""

    step: int = 0
    time: Millis = 0
    hash: str = ""
    origin: str = ""
    cleared_at: int = 0  # the last step when the tables were emptied, or 0 once they hold it again

    @property
    def furthest_step(self) -> int:
        """The journal had at least this many steps, so a shorter log is an older copy."""
        return max(self.step, self.cleared_at)


class WrongDatabase(TenureError):
    """The database was not made from this journal."""


_QUERY = select(*(tables.position.c[name] for name in Position.__struct_fields__))


async def read_position(database: Database) -> Position:
    return Position(*(await database.read(_QUERY))[0])


async def position_in(transaction: AsyncConnection) -> Position:
    return Position(*(await transaction.execute(_QUERY)).one())


def check_origin(database: Database, position: Position, origin: str) -> None:
    """Refuse another cluster's database, whose tokens and output would pass for this one's."""
    if position.origin not in ("", origin):
        this = f"starts with {origin[:12]}" if origin else "is empty"
        raise WrongDatabase(
            f"the database {database.name} belongs to another cluster: its journal starts with "
            f"the hash {position.origin[:12]}, and this journal {this}. "
            "Use that cluster's log, or an empty database."
        )


def check_not_ahead(database: Database, position: Position, last_step: int) -> None:
    if position.furthest_step > last_step:
        fault = f"holds step {position.furthest_step}, and the journal ends at {last_step}"
        raise diverged(database, fault)


def diverged(database: Database, fault: str) -> WrongDatabase:
    return WrongDatabase(
        f"the database {database.name} {fault}. "
        "If the log was restored from a backup, run `tenure rebuild`."
    )
