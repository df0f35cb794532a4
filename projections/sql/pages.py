"""Writes the chronicle's pages to their tables."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from sqlalchemy import Table
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.metrics.delivery import Demand
from tenure.projections.metrics.entries import Page, Wait
from tenure.projections.metrics.waits import classes_of
from tenure.projections.sql import tables
from tenure.projections.sql.database import insert_all, upsert
from tenure.projections.sql.rows import Values
from tenure.schemas.units import DAY

WAIT_DIGITS = 3  # So a million waits are a few thousand values, each within 0.5%.


async def write_pages(transaction: AsyncConnection, pages: Sequence[Page]) -> None:
    """None of them may have been written before."""
    added: dict[Table, list[Values]] = {}
    for page in pages:
        for table, row in _rows(page):
            added.setdefault(table, []).append(row)
    for table, rows in added.items():
        await insert_all(transaction, table, rows)
    waits = {job: wait for page in pages for job, wait in page.waits.items()}
    await upsert(transaction, tables.waits, [_wait_row(*each) for each in waits.items()])


def _rows(page: Page) -> Iterator[tuple[Table, Values]]:
    when = {"time": page.time, "step": page.step}
    for number, (owner, level) in enumerate(sorted(page.opening.items())):
        levels = {name: getattr(level, name) for name in Demand._fields}
        midnight = {"time": page.time - page.time % DAY, "step": page.step, "number": number}
        yield tables.openings, midnight | owner._asdict() | levels
    for number, (owner, shift) in enumerate(sorted(page.shifts.items())):
        yield tables.shifts, when | {"number": number} | owner._asdict() | asdict(shift)
    for pool, gpus in page.supply.items():
        yield tables.supply, when | {"pool": pool} | gpus._asdict()
    for (pool, budget), share in page.shares.items():
        yield tables.shares, when | {"pool": pool, "budget": budget, "share": share}
    for number, (pool, end) in enumerate(page.repairs):
        yield tables.repairs, when | {"number": number, "pool": pool, "ending": end.value}


def _wait_row(job: int, wait: Wait) -> Values:
    return wait.owner._asdict() | {
        "job": job,
        "classes": " ".join(classes_of(wait.gpus, wait.min_runtime)),
        "since": wait.since,
        "waited": wait.waited and round(wait.waited, WAIT_DIGITS - len(str(wait.waited))),
    }
