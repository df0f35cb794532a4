"""The API's JSON for snapshots and results. The listings in it are in schemas/files.py."""

from tenure.schemas.files import Entry, Unsaved
from tenure.schemas.frozen import Frozen


class SnapshotLimits(Frozen, frozen=True):
    """The largest snapshot that the cluster takes."""

    max_bytes: int
    max_files: int


class SnapshotReceipt(Frozen, frozen=True):
    """A snapshot is stored once no piece is `missing`. A job then names it by its `id`."""

    id: str
    missing: tuple[str, ...]


class SnapshotView(Frozen, frozen=True):
    """A stored snapshot: the number of its `files`, and their `size` in bytes.

    `jobs` are the queued and running jobs and arrays that need it.
    """

    id: str
    files: int
    size: int
    jobs: tuple[int, ...]


class SnapshotsDeleted(Frozen, frozen=True):
    """`size` is the bytes that were freed. A file stays for as long as another snapshot has it."""

    ids: tuple[str, ...]
    size: int


class ResultsReceipt(Frozen, frozen=True):
    """A change to a job's results is stored once no piece is `missing`, and no file is too much."""

    missing: tuple[str, ...] = ()
    over_limit: tuple[bytes, ...] = ()


class RunFiles(Frozen, frozen=True):
    """What one host's part of a run starts with.

    While a host is `awaited`, it is still sending an earlier run's files, and the rest is empty.
    `lost_on` are hosts that were lost before they had sent those of the last run.
    """

    entries: tuple[Entry, ...] = ()
    subfolder: bytes = b""
    unsaved: tuple[Unsaved, ...] = ()
    commit: str = ""  # as the last run found it, or else as submitted
    awaited: str = ""
    lost_on: tuple[str, ...] = ()
    python_path: tuple[bytes, ...] = ()


class JobResults(Frozen, frozen=True):
    """The kept files of a job, or of the task with this `index`, and what is known to be missing.

    `lost_on` are hosts that were lost before they had sent the files of its last run.
    """

    job: str
    index: int | None
    entries: tuple[Entry, ...]
    unsaved: tuple[Unsaved, ...] = ()
    lost_on: tuple[str, ...] = ()
    is_expired: bool = False


class ResultsPage(Frozen, frozen=True):
    """Pass `next` as `after` until it is null. `awaited` names a host that is still sending."""

    jobs: tuple[JobResults, ...]
    next: int | None
    awaited: str = ""
    is_live: bool = False  # The job, or a task of the array, is queued or running.


class Fetched(Frozen, frozen=True):
    """What `fetch` copied: the number of `files`, and their `size` in bytes.

    `missing` says what the job wrote and was not kept. `notes` has all else that is worth knowing.
    """

    files: int
    size: int
    missing: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
