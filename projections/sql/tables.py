"""Every table. Times and durations are in milliseconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class AnyText(TypeDecorator[str]):
    """Text with NUL replaced. PostgreSQL refuses NUL, and no event may stop the processor."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and without_nul(value)


def without_nul(text: str) -> str:
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")


def _key(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


metadata = MetaData()

# One row, a `Position`: the last step that the projections hold.
position = Table(
    "position",
    metadata,
    _key("id"),
    *_required(BigInteger, "step", "time", "cleared_at"),
    *_required(AnyText, "hash", "origin"),
)

# `request` is the whole JobRequest as JSON, with its private command.
jobs = Table(
    "jobs",
    metadata,
    _key("id"),
    *_required(AnyText, "user", "budget", "state", "why", "request", "pool"),
    *_optional(AnyText, "key", "first_request"),
    *_required(Double, "gpus"),
    *_required(BigInteger, "min_runtime", "grace", "submitted", "runs", "work_lost"),
    *_optional(BigInteger, "ended", "exit_code", "array", "array_index"),
    Index("jobs_by_key", "user", "key"),
    Index("jobs_by_end", "ended"),
)

# `members` is JSON: each host with its GPUs, in order of rank. So is `exits`, a list of `HostExit`.
runs = Table(
    "runs",
    metadata,
    _key("job"),
    _key("run"),
    *_required(AnyText, "members", "exits"),
    *_required(BigInteger, "start", "protected_until", "work_lost"),
    *_required(Boolean, "suspended", "restored"),
    *_optional(BigInteger, "notice", "end", "exit_code"),
    *_optional(AnyText, "outcome"),
)

# Each row is a `LateOutput`.
late_output = Table(
    "late_output",
    metadata,
    _key("job"),
    _key("run"),
    _key("host", AnyText),
    *_required(AnyText, "agent"),
    *_optional(BigInteger, "silent_at"),
)

# `body` is the published decision as JSON.
decisions = Table(
    "decisions",
    metadata,
    _key("step"),
    _key("index"),
    *_required(BigInteger, "time"),
    *_required(AnyText, "type", "body"),
    *_optional(BigInteger, "job"),
    Index("decisions_by_job", "job", "step", "index"),
    Index("decisions_by_type", "type", "step", "index"),
    Index("decisions_by_time", "time", "step"),
)

# Reports are made from the next tables. `accounting/entries.py` explains their columns.
_OWNER = ("pool", "budget", "user")
LEVELS = ("asked", "held", "asked_free", "held_free", "cpus", "cpus_free")

# Each row is a `DemandChange`.
shifts = Table(
    "shifts",
    metadata,
    *map(_key, ("time", "step", "number")),
    *_required(AnyText, *_OWNER),
    *_required(BigInteger, *LEVELS, "runs", "preemptions", "declared", "used", "lost"),
)

# The total demand at each midnight, so that a report reads at most a day of earlier changes.
openings = Table(
    "openings",
    metadata,
    *map(_key, ("time", "step", "number")),
    *_required(AnyText, *_OWNER),
    *_required(BigInteger, *LEVELS),
)

supply = Table(
    "supply",
    metadata,
    _key("pool", AnyText),
    _key("step"),
    *_required(BigInteger, "time", "owned", "healthy"),
)

shares = Table(
    "shares",
    metadata,
    _key("pool", AnyText),
    _key("budget", AnyText),
    _key("step"),
    *_required(BigInteger, "time"),
    *_required(Double, "share"),
)

prices = Table(
    "prices",
    metadata,
    _key("pool", AnyText),
    _key("step"),
    *_required(BigInteger, "time"),
    *_required(Double, "gpu_hour_price", "cpu_hour_price"),
)

# Each row is a `StandingSample`. With `shares`, this is the history of each budget.
standings = Table(
    "standings",
    metadata,
    _key("pool", AnyText),
    _key("budget", AnyText),
    _key("time"),
    *_required(Double, "used_seconds", "due_seconds", "weight"),
    *_optional(Double, "standing"),
)

# `classes` are separated by spaces.
waits = Table(
    "waits",
    metadata,
    _key("job"),
    *_required(AnyText, *_OWNER, "classes"),
    *_required(BigInteger, "since"),
    *_optional(BigInteger, "waited"),
    Index("waits_by_time", "since"),
)

repairs = Table(
    "repairs",
    metadata,
    *map(_key, ("time", "step", "number")),
    *_required(AnyText, "pool", "ending"),
)

ACCOUNTING = (shifts, openings, supply, shares, prices, standings, waits, repairs)
PROJECTIONS = (jobs, runs, late_output, decisions, *ACCOUNTING)

# `digest` is the SHA-256 of the secret. A revoked token stays, so its id is never given again.
tokens = Table(
    "tokens",
    metadata,
    _key("id"),
    *_required(AnyText, "digest", "user", "role"),
    *_required(BigInteger, "created"),
    *_optional(BigInteger, "revoked", "expires"),
    *_optional(AnyText, "made_by", "made_note", "revoked_by", "revoked_note", "sign_in"),
    *_optional(BigInteger, "last_used", "renews_for", "joined_with", "rotation_asked"),
    UniqueConstraint("digest", name="tokens_by_digest"),
)

# People who have signed in at an OpenID Connect provider. `sign_in`, as in `tokens`, is a nonce.
identities = Table(
    "identities",
    metadata,
    _key("user", AnyText),
    *_required(AnyText, "issuer", "subject", "sign_in"),
    *_required(BigInteger, "vouched_until", "next_check"),
)

# `value` is encrypted.
refresh_tokens = Table(
    "refresh_tokens", metadata, _key("user", AnyText), *_required(AnyText, "value")
)

# Dashboard sessions and sign-in links. `token` is the id of the token that one acts as.
sessions = Table(
    "sessions", metadata, _key("digest", AnyText), *_required(BigInteger, "token", "expires")
)

# `value` is encrypted. `owner` had that name at `step`, and at that `version` of the configuration.
secrets = Table(
    "secrets",
    metadata,
    *(_key(name, AnyText) for name in ("scope", "owner", "name")),
    *_required(AnyText, "value", "set_by"),
    *_required(BigInteger, "time", "step", "version"),
)

# Each row is a `Subscriber`. `events` are separated by spaces.
notification_settings = Table(
    "notification_settings",
    metadata,
    _key("user", AnyText),
    *_required(AnyText, "mail", "events"),
    *_required(BigInteger, "step"),
)

# The outbox. Rows with one `message` are sent together. `done` is when they were sent or given up.
notifications = Table(
    "notifications",
    metadata,
    *map(_key, ("job", "run")),
    *(_key(name, AnyText) for name in ("event", "channel")),
    *_required(AnyText, "user", "address", "reason", "fault"),
    *_required(BigInteger, "added", "due", "tries", "message"),
    *_optional(BigInteger, "done"),
    Index("notifications_by_user", "user", "done"),
    Index("notifications_by_done", "done"),
)

# One row: the last step whose notifications are in the outbox.
notification_position = Table(
    "notification_position", metadata, _key("id"), *_required(BigInteger, "step")
)

# `variables` is a JSON object, or that encrypted. `needed` is when a job last needed it.
environments = Table(
    "environments",
    metadata,
    _key("digest", AnyText),
    *_required(AnyText, "variables"),
    *_required(BigInteger, "needed"),
)

# `number` counts a job's chunks as they arrive. Each holds bytes from `start` up to `end`.
# `stderr` is JSON: the ranges of those that went to standard error. `cut` says why output is
# missing after them. With `is_last`, that host sends no more of that run, and `ended` is when
# its process exited. `times` is JSON: pairs of an offset and the time at which the bytes from there
# on were written. Each pair is stored as its difference from the one before.
output = Table(
    "output",
    metadata,
    _key("job"),
    _key("number"),
    *_required(BigInteger, "run", "start", "end"),
    *_required(AnyText, "host"),
    *_required(LargeBinary, "data"),
    *_optional(AnyText, "stderr", "cut", "times"),
    *_optional(BigInteger, "ended"),
    *_optional(Boolean, "is_last"),
    Index("output_by_host", "job", "run", "host", "end"),
)

# The bytes that a job's output counts against the quotas. `removed` says why it was removed.
output_sizes = Table(
    "output_sizes",
    metadata,
    _key("job"),
    *_required(AnyText, "user"),
    *_required(BigInteger, "size"),
    *_optional(AnyText, "removed"),
    Index("output_by_size", "size", "user"),
)

keys = Table("keys", metadata, _key("name", AnyText), *_required(LargeBinary, "secret"))

# A shell's last save: its `session`, and its files as an archive of `size` bytes in `pieces`.
shells = Table(
    "shells",
    metadata,
    _key("user", AnyText),
    _key("name", AnyText),
    *_required(AnyText, "archive"),
    *_required(BigInteger, "pieces", "size", "saved"),
    *_required(LargeBinary, "session"),
)

shell_pieces = Table(
    "shell_pieces",
    metadata,
    *(_key(name, AnyText) for name in ("user", "name", "archive")),
    _key("number"),
    *_required(BigInteger, "added"),
    *_required(LargeBinary, "data"),
)

# `job` is 0 for the pieces of a person's snapshots. `needed` is when one last named the piece.
file_pieces = Table(
    "file_pieces",
    metadata,
    _key("user", AnyText),
    _key("job"),
    _key("digest", AnyText),
    *_required(BigInteger, "size", "needed"),
    *_required(LargeBinary, "data"),
    Index("file_pieces_by_job", "job", "needed", "user", "size"),
)

# `listing` is a compressed `FolderSnapshot`, of `size` bytes.
folder_snapshots = Table(
    "folder_snapshots",
    metadata,
    *(_key(name, AnyText) for name in ("user", "digest")),
    *_required(BigInteger, "size", "needed"),
    *_required(LargeBinary, "listing"),
)

# `listing` is a compressed `KeptFiles`. `last_run` is the last that changed it.
results = Table(
    "results",
    metadata,
    _key("job"),
    *_required(AnyText, "user"),
    *_required(BigInteger, "last_run"),
    *_required(LargeBinary, "listing"),
)

FILES = (file_pieces, folder_snapshots, results)


def _totals() -> list[Column[Any]]:
    return [
        *_required(BigInteger, "held", "measured", "idle", "load", "cpu_time"),
        *_optional(BigInteger, "peak_gpu_memory", "peak_ram"),
    ]


# The roll-ups of usage are in the store, since samples are not in the journal.
job_usage = Table("job_usage", metadata, _key("job"), *_required(BigInteger, "seen"), *_totals())

# `scope` is user or budget. `day` counts days of UTC from 1970.
daily_usage = Table(
    "daily_usage", metadata, _key("scope", AnyText), _key("name", AnyText), _key("day"), *_totals()
)

# GPU load for reports, which filter by pool, budget and user at once. `hour` counts from 1970.
hourly_load = Table(
    "hourly_load",
    metadata,
    _key("hour"),
    *(_key(name, AnyText) for name in _OWNER),
    *_required(BigInteger, "measured", "load"),
)

# Usage that is not in `daily_usage` yet, because `jobs` has no row to say whose the job is.
unowned_usage = Table(
    "unowned_usage", metadata, _key("job"), *_required(BigInteger, "seen"), *_totals()
)

# The number of the last sample that was counted, for each agent's series of samples.
usage_series = Table(
    "usage_series",
    metadata,
    _key("series", AnyText),
    _key("host", AnyText),
    *_required(BigInteger, "number", "seen"),
)

# The last offset of `tenure.usage` that a processor has handled.
usage_position = Table(
    "usage_position", metadata, _key("log", AnyText), *_required(BigInteger, "offset")
)

USAGE = (job_usage, daily_usage, hourly_load, unowned_usage, usage_series, usage_position)
STORE: tuple[Table, ...] = (
    tokens,
    sessions,
    identities,
    refresh_tokens,
    keys,
    environments,
    output,
    output_sizes,
    shells,
    shell_pieces,
    *USAGE,
    *FILES,
)
STORE += (secrets, notification_settings, notifications, notification_position)
