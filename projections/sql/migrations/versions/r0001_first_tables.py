"""The projections and the store."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text, UniqueConstraint

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_job_tables()
    _create_cluster_tables()
    _create_chronicle()
    _create_store()
    _create_shell_tables()
    _create_usage_tables()


def _create_job_tables() -> None:
    op.create_table(
        "jobs",
        *_columns(BigInteger, "id", primary_key=True),
        *_columns(Text, "user name budget state reason request pool", nullable=False),
        *_columns(Text, "key first_request"),
        *_columns(Double, "gpus", nullable=False),
        *_columns(BigInteger, "min_runtime grace submitted runs", nullable=False),
        *_columns(BigInteger, "ended exit_code array array_index"),
    )
    op.create_index("jobs_by_key", "jobs", ["user", "key"])
    op.create_index("jobs_by_end", "jobs", ["ended"])
    op.create_table(
        "runs",
        *_columns(BigInteger, "job run", primary_key=True),
        *_columns(Text, "members", nullable=False),
        *_columns(BigInteger, "start protected_until", nullable=False),
        *_columns(BigInteger, "notice end exit_code"),
        *_columns(Text, "outcome"),
    )
    op.create_table(
        "decisions",
        *_columns(BigInteger, "step index", primary_key=True),
        *_columns(BigInteger, "time", nullable=False),
        *_columns(Text, "type body", nullable=False),
        *_columns(BigInteger, "job"),
    )
    op.create_index("decisions_by_job", "decisions", ["job", "step", "index"])
    op.create_index("decisions_by_type", "decisions", ["type", "step", "index"])


def _create_cluster_tables() -> None:
    position = op.create_table(
        "position",
        *_columns(BigInteger, "id", primary_key=True),
        *_columns(BigInteger, "step time offset", nullable=False),
        *_columns(Text, "hash origin log", nullable=False),
    )
    op.execute(
        position.insert().values(id=1, step=0, time=0, offset=-1, hash="", origin="", log="")
    )
    op.create_table(
        "hosts",
        *_columns(Text, "name", primary_key=True),
        *_columns(Text, "state reason pool gpu_model", nullable=False),
        *_columns(BigInteger, "gpus cpus", nullable=False),
    )
    op.create_table(
        "budgets",
        *_columns(Text, "pool unit name", primary_key=True),
        *_columns(Double, "weight share used_seconds due_seconds held", nullable=False),
        *_columns(Double, "standing"),
    )


def _create_chronicle() -> None:
    demand = "asked held asked_free held_free"
    for name, sums in (
        ("shifts", f"{demand} runs preemptions declared used"),
        ("openings", demand),
    ):
        op.create_table(
            name,
            *_columns(BigInteger, "time step number", primary_key=True),
            *_columns(Text, "pool budget user", nullable=False),
            *_columns(BigInteger, sums, nullable=False),
        )
    op.create_table(
        "supply",
        *_columns(Text, "pool", primary_key=True),
        *_columns(BigInteger, "step", primary_key=True),
        *_columns(BigInteger, "time owned healthy", nullable=False),
    )
    op.create_table(
        "shares",
        *_columns(Text, "pool budget", primary_key=True),
        *_columns(BigInteger, "step", primary_key=True),
        *_columns(BigInteger, "time", nullable=False),
        *_columns(Double, "share", nullable=False),
    )
    op.create_table(
        "waits",
        *_columns(BigInteger, "job", primary_key=True),
        *_columns(Text, "pool budget user classes", nullable=False),
        *_columns(BigInteger, "since", nullable=False),
        *_columns(BigInteger, "waited"),
    )
    op.create_index("waits_by_time", "waits", ["since"])
    op.create_table(
        "repairs",
        *_columns(BigInteger, "time step number", primary_key=True),
        *_columns(Text, "pool ending", nullable=False),
    )


def _create_store() -> None:
    op.create_table(
        "tokens",
        *_columns(BigInteger, "id", primary_key=True),
        *_columns(Text, "digest user role", nullable=False),
        *_columns(BigInteger, "created", nullable=False),
        *_columns(BigInteger, "revoked expires"),
        UniqueConstraint("digest", name="tokens_by_digest"),
    )
    op.create_table(
        "sessions",
        *_columns(Text, "digest", primary_key=True),
        *_columns(BigInteger, "token expires", nullable=False),
    )
    op.create_table(
        "keys",
        *_columns(Text, "name", primary_key=True),
        *_columns(LargeBinary, "secret", nullable=False),
    )
    op.create_table(
        "environments",
        *_columns(Text, "digest", primary_key=True),
        *_columns(Text, "variables", nullable=False),
        *_columns(BigInteger, "needed", nullable=False),
    )
    op.create_table(
        "output",
        *_columns(BigInteger, "job number", primary_key=True),
        *_columns(BigInteger, "run start end", nullable=False),
        *_columns(Text, "host", nullable=False),
        *_columns(LargeBinary, "data", nullable=False),
    )
    op.create_index("output_by_host", "output", ["job", "run", "host", "end"])


def _create_shell_tables() -> None:
    op.create_table(
        "shells",
        *_columns(Text, "user name", primary_key=True),
        *_columns(Text, "archive", nullable=False),
        *_columns(BigInteger, "pieces size saved", nullable=False),
        *_columns(LargeBinary, "session", nullable=False),
    )
    op.create_table(
        "shell_pieces",
        *_columns(Text, "user name archive", primary_key=True),
        *_columns(BigInteger, "number", primary_key=True),
        *_columns(BigInteger, "added", nullable=False),
        *_columns(LargeBinary, "data", nullable=False),
    )


def _create_usage_tables() -> None:
    for name in ("job_usage", "unowned_usage"):
        op.create_table(
            name,
            *_columns(BigInteger, "job", primary_key=True),
            *_columns(BigInteger, "seen", nullable=False),
            *_totals(),
        )
    op.create_table(
        "daily_usage",
        *_columns(Text, "scope name", primary_key=True),
        *_columns(BigInteger, "day", primary_key=True),
        *_totals(),
    )
    op.create_table(
        "hourly_load",
        *_columns(BigInteger, "hour", primary_key=True),
        *_columns(Text, "pool budget user", primary_key=True),
        *_columns(BigInteger, "measured load", nullable=False),
    )
    op.create_table(
        "usage_series",
        *_columns(Text, "series host", primary_key=True),
        *_columns(BigInteger, "number seen", nullable=False),
    )
    op.create_table(
        "usage_position",
        *_columns(Text, "log", primary_key=True),
        *_columns(BigInteger, "offset", nullable=False),
    )


def _totals() -> list[Column[Any]]:
    return [
        *_columns(BigInteger, "held measured idle load cpu_time", nullable=False),
        *_columns(BigInteger, "peak_gpu_memory peak_ram"),
    ]


def _columns(kind: Any, names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, autoincrement=False, **options) for name in names.split()]
