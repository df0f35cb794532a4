"""Adds the store's tables for snapshots and results."""

from alembic import op
from sqlalchemy import BigInteger, LargeBinary, Text

from tenure.projections.sql.migrations.versions.r0001_first_tables import columns

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "file_pieces",
        *columns(Text, "user", primary_key=True),
        *columns(BigInteger, "job", primary_key=True),
        *columns(Text, "digest", primary_key=True),
        *columns(BigInteger, "size needed", nullable=False),
        *columns(LargeBinary, "data", nullable=False),
    )
    op.create_index("file_pieces_by_job", "file_pieces", ["job", "needed", "user", "size"])
    op.create_table(
        "folder_snapshots",
        *columns(Text, "user digest", primary_key=True),
        *columns(BigInteger, "size needed", nullable=False),
        *columns(LargeBinary, "listing", nullable=False),
    )
    op.create_table(
        "results",
        *columns(BigInteger, "job", primary_key=True),
        *columns(Text, "user", nullable=False),
        *columns(BigInteger, "last_run", nullable=False),
        *columns(LargeBinary, "listing", nullable=False),
    )
