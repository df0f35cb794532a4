"""Adds each token's history and renewal, and the people who have signed in at a provider."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("made_by", "made_note", "revoked_by", "revoked_note", "sign_in"):
        op.add_column("tokens", Column(name, Text))
    for name in ("last_used", "renews_for"):
        op.add_column("tokens", Column(name, BigInteger))
    op.create_table(
        "identities",
        Column("user", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("issuer", "subject", "sign_in")),
        *(Column(name, BigInteger, nullable=False) for name in ("vouched_until", "next_check")),
    )
    op.create_table(
        "refresh_tokens",
        Column("user", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
