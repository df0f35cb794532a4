"""Adds secrets, people's settings for notifications, and the notifications that are to be sent."""

from alembic import op
from sqlalchemy import BigInteger, Text

from tenure.projections.sql.migrations.versions.r0001_first_tables import columns

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "secrets",
        *columns(Text, "scope owner name", primary_key=True),
        *columns(Text, "value set_by", nullable=False),
        *columns(BigInteger, "time step version", nullable=False),
    )
    op.create_table(
        "notification_settings",
        *columns(Text, "user", primary_key=True),
        *columns(Text, "mail events", nullable=False),
        *columns(BigInteger, "step", nullable=False),
    )
    op.create_table(
        "notifications",
        *columns(BigInteger, "job run", primary_key=True),
        *columns(Text, "event channel", primary_key=True),
        *columns(Text, "user address reason fault", nullable=False),
        *columns(BigInteger, "added due tries message", nullable=False),
        *columns(BigInteger, "done"),
    )
    op.create_index("notifications_by_user", "notifications", ["user", "done"])
    op.create_index("notifications_by_done", "notifications", ["done"])
    op.create_table(
        "notification_position",
        *columns(BigInteger, "id", primary_key=True),
        *columns(BigInteger, "step", nullable=False),
    )
