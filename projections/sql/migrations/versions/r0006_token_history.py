"""Adds who made and revoked each token, and when it was last used."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("made_by", "made_note", "revoked_by", "revoked_note"):
        op.add_column("tokens", Column(name, Text))
    op.add_column("tokens", Column("last_used", BigInteger))
