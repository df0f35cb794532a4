"""SQL and snapshots in memory, under the real processor and the real replica."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from tenure.projections.snapshots import Snapshot
from tenure.projections.sql import tables
from tenure.projections.sql.database import DatabaseUnavailable
from tenure.projections.sql.position import Position
from tests.faults import network

SNAPSHOT_BYTES = 4000


class _Insertion(NamedTuple):
    table: object
    replaces: bool


async def write_rows(transaction, table, rows, replacing):
    if rows:
        transaction.statements.append((_Insertion(table, replacing), rows))


class Tables:
    """Rows by table and primary key. A transaction that another has overtaken is rolled back."""

    def __init__(self, world):
        self.rows = {table.name: {} for table in tables.PROJECTIONS}
        self.position = asdict(Position())
        self.version = 0
        self._world = world

    def commit(self, version, statements):
        if version != self.version:
            return False
        self.version += bool(statements)
        for statement, values in statements:
            if isinstance(statement, _Insertion):
                self._insert(*statement, values)
            elif statement.table is tables.position:
                self.position = values
            else:
                self.rows[statement.table.name].clear()
        return True

    def _insert(self, table, replaces, rows):
        stored, columns = self.rows[table.name], [column.name for column in table.primary_key]
        for row in rows:
            key = tuple(row[column] for column in columns)
            if key in stored and not replaces:
                self._world.require(False, f"the row {key} of {table.name} is written twice")
            stored[key] = row


class _Transaction:
    def __init__(self, position):
        self.statements = []
        self._position = position

    async def execute(self, statement, values=None):
        if statement.is_select:
            return SimpleNamespace(one=self._position.values)
        return self.statements.append((statement, values))


class SimulatedDatabase:
    """One node's connection to the tables."""

    name = "simulated"

    def __init__(self, stored, node):
        self._stored = stored
        self._node = node

    async def read(self, query):
        return [await self._call(lambda: self._stored.position.values())]

    @asynccontextmanager
    async def write(self, lock):
        stored = self._stored
        version, transaction = stored.version, _Transaction(stored.position)
        yield transaction
        if not await self._call(lambda: stored.commit(version, transaction.statements)):
            raise DatabaseUnavailable("another transaction came first")
        # The processor lags meanwhile, and may be killed just after its commit.
        await asyncio.sleep(self._node.world.log_uniform(1, 6))

    def _call(self, effect):
        return network.call(self._node, effect, DatabaseUnavailable)


class MemorySnapshots:
    """Stands in for a folder of snapshots. The folder is a list."""

    def __init__(self, folder):
        self.journal_bytes = 0
        self._folder = folder

    @property
    def due(self):
        return self.journal_bytes >= SNAPSHOT_BYTES

    async def write(self, snapshot):
        self.journal_bytes = 0
        self._folder.append((snapshot.head.step, msgspec.json.encode(snapshot)))

    async def newest(self, log, up_to=None):
        usable = [each for each in self._folder if up_to is None or each[0] <= up_to]
        return msgspec.json.decode(max(usable)[1], type=Snapshot) if usable else None
