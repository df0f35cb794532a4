"""Creates the projections and the store."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text, UniqueConstraint

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_job_tables()
    _create_cluster_tables()
    _create_accounting_tables()
    _create_store()
    _create_shell_tables()
    _create_usage_tables()


def _create_job_tables() -> None:
    op.create_table(
        "jobs",
        *columns(BigInteger, "id", primary_key=True),
        *columns(Text, "user name budget state reason request pool", nullable=False),
        *columns(Text, "key first_request"),
        *columns(Double, "gpus", nullable=False),
        *columns(BigInteger, "min_runtime grace submitted runs", nullable=False),
        *columns(BigInteger, "ended exit_code array array_index"),
    )
    op.create_index("jobs_by_key", "jobs", ["user", "key"])
    op.create_index("jobs_by_end", "jobs", ["ended"])
    op.create_table(
        "runs",
        *columns(BigInteger, "job run", primary_key=True),
        *columns(Text, "members", nullable=False),
        *columns(BigInteger, "start protected_until", nullable=False),
        *columns(BigInteger, "notice end exit_code"),
        *columns(Text, "outcome"),
    )
    op.create_table(
        "decisions",
        *columns(BigInteger, "step index", primary_key=True),
        *columns(BigInteger, "time", nullable=False),
        *columns(Text, "type body", nullable=False),
        *columns(BigInteger, "job"),
    )
    op.create_index("decisions_by_job", "decisions", ["job", "step", "index"])
    op.create_index("decisions_by_type", "decisions", ["type", "step", "index"])


def _create_cluster_tables() -> None:
    position = op.create_table(
        "position",
        *columns(BigInteger, "id", primary_key=True),
        *columns(BigInteger, "step time offset", nullable=False),
        *columns(Text, "hash origin log", nullable=False),
    )
    op.execute(
        position.insert().values(id=1, step=0, time=0, offset=-1, hash="", origin="", log="")
    )
    op.create_table(
        "hosts",
        *columns(Text, "name", primary_key=True),
        *columns(Text, "state reason pool gpu_model", nullable=False),
        *columns(BigInteger, "gpus cpus", nullable=False),
    )
    op.create_table(
        "budgets",
        *columns(Text, "pool unit name", primary_key=True),
        *columns(Double, "weight share used_seconds due_seconds held", nullable=False),
        *columns(Double, "standing"),
    )


def _create_accounting_tables() -> None:
    demand = "asked held asked_free held_free"
    for name, sums in (
        ("shifts", f"{demand} runs preemptions declared used"),
        ("openings", demand),
    ):
        op.create_table(
            name,
            *columns(BigInteger, "time step number", primary_key=True),
            *columns(Text, "pool budget user", nullable=False),
            *columns(BigInteger, sums, nullable=False),
        )
    op.create_table(
        "supply",
        *columns(Text, "pool", primary_key=True),
        *columns(BigInteger, "step", primary_key=True),
        *columns(BigInteger, "time owned healthy", nullable=False),
    )
    op.create_table(
        "shares",
        *columns(Text, "pool budget", primary_key=True),
        *columns(BigInteger, "step", primary_key=True),
        *columns(BigInteger, "time", nullable=False),
        *columns(Double, "share", nullable=False),
    )
    op.create_table(
        "waits",
        *columns(BigInteger, "job", primary_key=True),
        *columns(Text, "pool budget user classes", nullable=False),
        *columns(BigInteger, "since", nullable=False),
        *columns(BigInteger, "waited"),
    )
    op.create_index("waits_by_time", "waits", ["since"])
    op.create_table(
        "repairs",
        *columns(BigInteger, "time step number", primary_key=True),
        *columns(Text, "pool ending", nullable=False),
    )


def _create_store() -> None:
    op.create_table(
        "tokens",
        *columns(BigInteger, "id", primary_key=True),
        *columns(Text, "digest user role", nullable=False),
        *columns(BigInteger, "created", nullable=False),
        *columns(BigInteger, "revoked expires"),
        UniqueConstraint("digest", name="tokens_by_digest"),
    )
    op.create_table(
        "sessions",
        *columns(Text, "digest", primary_key=True),
        *columns(BigInteger, "token expires", nullable=False),
    )
    op.create_table(
        "keys",
        *columns(Text, "name", primary_key=True),
        *columns(LargeBinary, "secret", nullable=False),
    )
    op.create_table(
        "environments",
        *columns(Text, "digest", primary_key=True),
        *columns(Text, "variables", nullable=False),
        *columns(BigInteger, "needed", nullable=False),
    )
    op.create_table(
        "output",
        *columns(BigInteger, "job number", primary_key=True),
        *columns(BigInteger, "run start end", nullable=False),
        *columns(Text, "host", nullable=False),
        *columns(LargeBinary, "data", nullable=False),
    )
    op.create_index("output_by_host", "output", ["job", "run", "host", "end"])


def _create_shell_tables() -> None:
    op.create_table(
        "shells",
        *columns(Text, "user name", primary_key=True),
        *columns(Text, "archive", nullable=False),
        *columns(BigInteger, "pieces size saved", nullable=False),
        *columns(LargeBinary, "session", nullable=False),
    )
    op.create_table(
        "shell_pieces",
        *columns(Text, "user name archive", primary_key=True),
        *columns(BigInteger, "number", primary_key=True),
        *columns(BigInteger, "added", nullable=False),
        *columns(LargeBinary, "data", nullable=False),
    )


def _create_usage_tables() -> None:
    for name in ("job_usage", "unowned_usage"):
        op.create_table(
            name,
            *columns(BigInteger, "job", primary_key=True),
            *columns(BigInteger, "seen", nullable=False),
            *_totals(),
        )
    op.create_table(
        "daily_usage",
        *columns(Text, "scope name", primary_key=True),
        *columns(BigInteger, "day", primary_key=True),
        *_totals(),
    )
    op.create_table(
        "hourly_load",
        *columns(BigInteger, "hour", primary_key=True),
        *columns(Text, "pool budget user", primary_key=True),
        *columns(BigInteger, "measured load", nullable=False),
    )
    op.create_table(
        "usage_series",
        *columns(Text, "series host", primary_key=True),
        *columns(BigInteger, "number seen", nullable=False),
    )
    op.create_table(
        "usage_position",
        *columns(Text, "log", primary_key=True),
        *columns(BigInteger, "offset", nullable=False),
    )


def _totals() -> list[Column[Any]]:
    return [
        *columns(BigInteger, "held measured idle load cpu_time", nullable=False),
        *columns(BigInteger, "peak_gpu_memory peak_ram"),
    ]


def columns(kind: Any, names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, autoincrement=False, **options) for name in names.split()]
