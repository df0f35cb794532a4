"""Adds pools' prices, the CPU slots that runs hold, and an index of decisions by time.

An earlier migration of this release has emptied the projections, so the processor fills these in.
"""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

from tenure.projections.sql.migrations.versions.r0001_first_tables import columns

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "prices",
        *columns(Text, "pool", primary_key=True),
        *columns(BigInteger, "step", primary_key=True),
        *columns(BigInteger, "time", nullable=False),
        *columns(Double, "gpu_hour_price cpu_hour_price", nullable=False),
    )
    for table in ("shifts", "openings"):
        for name in ("cpus", "cpus_free"):
            op.add_column(table, Column(name, BigInteger, nullable=False, server_default="0"))
    op.create_index("decisions_by_time", "decisions", ["time", "step"])
