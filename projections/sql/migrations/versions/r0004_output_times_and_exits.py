"""Adds when output was written, and how a run ended on each of its hosts."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("output", Column("times", Text))
    op.add_column("output", Column("ended", BigInteger))
    op.add_column("runs", Column("exits", Text, nullable=False, server_default="[]"))
