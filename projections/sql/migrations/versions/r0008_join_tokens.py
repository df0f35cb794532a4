"""Adds the join token from which a host's token descends, and the request to replace it."""

from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("joined_with", "rotation_asked"):
        op.add_column("tokens", Column(name, BigInteger))
