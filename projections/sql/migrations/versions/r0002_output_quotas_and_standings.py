"""Adds output's streams, gaps and sizes, standings and lost work, and empties the projections.

The new rows and columns can come only from the journal, so the processor, which finds the position
at step 0, writes all of the projections again. The store keeps every row.
"""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text

from tenure.projections.sql.migrations.versions.r0001_first_tables import columns

revision = "0002"
down_revision = "0001"


KEPT_PROJECTIONS = "runs decisions shifts openings supply shares waits repairs"


def upgrade() -> None:
    _extend_output()
    _empty_projections()
    _add_lost_work()
    _create_jobs()
    _create_new_projections()


def _extend_output() -> None:
    op.add_column("output", Column("stderr", Text))
    op.add_column("output", Column("cut", Text))
    op.add_column("output", Column("is_last", Boolean))
    op.create_table(
        "output_sizes",
        Column("job", BigInteger, primary_key=True, autoincrement=False),
        Column("user", Text, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("removed", Text),
    )
    op.create_index("output_by_size", "output_sizes", ["size", "user"])


def _empty_projections() -> None:
    for table in ("jobs", "hosts", "budgets"):
        op.drop_table(table)
    verb = "DELETE FROM" if op.get_bind().dialect.name == "sqlite" else "TRUNCATE"
    for table in KEPT_PROJECTIONS.split():
        op.execute(f"{verb} {table}")
    op.drop_column("position", "log")
    op.execute('ALTER TABLE position RENAME COLUMN "offset" TO cleared_at')
    op.execute("UPDATE position SET cleared_at = step, step = 0, time = 0, hash = ''")


def _add_lost_work() -> None:
    # SQLite adds a required column only if it has a default, even to an empty table.
    for table, name, kind in (
        ("runs", "work_lost", BigInteger),
        ("runs", "suspended", Boolean),
        ("runs", "restored", Boolean),
        ("shifts", "lost", BigInteger),
    ):
        op.add_column(table, Column(name, kind, nullable=False, server_default="0"))


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        *columns(BigInteger, "id", primary_key=True),
        *columns(Text, "user budget state why request pool", nullable=False),
        *columns(Text, "key first_request"),
        *columns(Double, "gpus", nullable=False),
        *columns(BigInteger, "min_runtime grace submitted runs work_lost", nullable=False),
        *columns(BigInteger, "ended exit_code array array_index"),
    )
    op.create_index("jobs_by_key", "jobs", ["user", "key"])
    op.create_index("jobs_by_end", "jobs", ["ended"])


def _create_new_projections() -> None:
    op.create_table(
        "standings",
        *columns(Text, "pool budget", primary_key=True),
        *columns(BigInteger, "time", primary_key=True),
        *columns(Double, "used_seconds due_seconds weight", nullable=False),
        *columns(Double, "standing"),
    )
    op.create_table(
        "late_output",
        *columns(BigInteger, "job run", primary_key=True),
        *columns(Text, "host", primary_key=True),
        *columns(Text, "agent", nullable=False),
        *columns(BigInteger, "silent_at"),
    )
