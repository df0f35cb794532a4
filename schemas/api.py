"""What the HTTP API takes and gives, as JSON. Times and durations here are in seconds."""

import re
from enum import StrEnum
from typing import Any

from tenure.schemas.commands import Command
from tenure.schemas.config import JobSettings
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.hosts import HostState
from tenure.schemas.jobs import JobState, Outcome

MAX_WAIT_SECONDS = 30  # of one long poll
MAX_BATCH_JOBS = 1000
MAX_PAGE_JOBS = 10_000
MAX_CHUNK_BYTES = 1024 * 1024  # of output in one request
MAX_BODY_BYTES = 16 * 1024 * 1024

# Each response gives the step that it is as of. Sent back, it keeps any API from answering as of
# an earlier one.
STEP_HEADER = "tenure-step"


def step_in(header: str | None) -> int | None:
    return int(header) if header and re.fullmatch("[0-9]{1,18}", header) else None


class Role(StrEnum):
    ADMIN = "admin"
    MANAGER = "manager"
    RESEARCHER = "researcher"
    OPERATOR = "operator"
    AUDITOR = "auditor"
    AGENT = "agent"


class Submission(Frozen, frozen=True, forbid_unknown_fields=True):
    """A job to run as the token's user. Only an administrator may name another `user`."""

    command: tuple[str, ...]
    folder: str
    environment: dict[str, str] | None = None
    gpus: int = 0
    budget: str | None = None
    min_runtime: float | None = None
    grace: float | None = None
    time_limit: float | None = None
    requeue: bool = True
    priority: int = 0
    name: str = ""
    key: str | None = None
    user: str | None = None
    lease: bool = False


class Why(Frozen, frozen=True):
    """The reason that binds. `sooner` lists changes to the job that would start it earlier."""

    reason: str
    start_by: float | None = None
    place_in_line: int | None = None
    sooner: tuple[str, ...] = ()


class JobSummary(Frozen, frozen=True):
    """What everyone may know of a job. `run` counts its runs so far."""

    id: int
    name: str
    state: JobState
    user: str
    budget: str
    gpus: float
    min_runtime: float
    submitted: float
    run: int
    hosts: tuple[str, ...]
    exit_code: int | None
    reason: str
    start_by: float | None


class RunView(Frozen, frozen=True):
    """One attempt at a job. `notice` is when it was told to stop."""

    run: int
    start: float
    protected_until: float
    notice: float | None
    end: float | None
    outcome: Outcome | None
    exit_code: int | None
    hosts: dict[str, tuple[int, ...]]


class JobView(JobSummary, frozen=True):
    """A job with its runs. `command` and `folder` are null for those who may not see them."""

    grace: float
    time_limit: float | None
    requeue: bool
    priority: int
    key: str | None
    ended: float | None
    runs: tuple[RunView, ...]
    command: tuple[str, ...] | None
    folder: str | None
    lease: bool
    held: bool


class BatchResult(Frozen, frozen=True):
    """What became of one submission of a batch: a job, or else why there is none."""

    job: JobSummary | None = None
    error: str | None = None


class HostView(Frozen, frozen=True):
    """A host. While it drains or has maintenance ahead, `empty_by` is when its last run is gone.

    `condition` is what its checks say. `avoided_gpus` are busy outside any run, and so not free.
    """

    name: str
    state: HostState
    gpus: int
    free_gpus: int
    gpu_model: str
    cpus: int
    jobs: tuple[int, ...]
    reason: str
    empty_by: float | None
    condition: Condition
    avoided_gpus: tuple[int, ...]
    maintenance_start: float | None
    maintenance_end: float | None


class BudgetView(Frozen, frozen=True):
    """A budget over the window. `standing` is null while nothing is due to it."""

    name: str
    weight: float
    share: float
    used_gpu_seconds: float
    due_gpu_seconds: float
    gpus_held: float
    standing: float | None
    jobs_queued: int
    jobs_running: int


class TokenRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Who a new token is for. An agent's `user` is its host; the first budget is the default."""

    user: str
    role: Role = Role.RESEARCHER
    budgets: tuple[str, ...] = ()


class TokenView(Frozen, frozen=True):
    """A token. `secret` is given once, when it is made."""

    id: int
    user: str
    role: Role
    budgets: tuple[str, ...]
    created: float
    secret: str | None = None


class Launch(Frozen, frozen=True):
    """What an agent needs to start a job. With no `environment`, it provides a plain one."""

    user: str
    command: Command
    environment: dict[str, str] | None
    name: str = ""
    budget: str = ""
    time_limit: float | None = None
    array: int | None = None
    array_index: int | None = None
    site: JobSettings = JobSettings()


class OutputChunk(Frozen, frozen=True):
    """Bytes that one host's part of a run wrote, from `offset` on. JSON holds them in base64."""

    run: int
    host: str
    offset: int
    data: bytes


class OutputPage(Frozen, frozen=True):
    """Output after a cursor. `complete` means that the job has ended and nothing follows."""

    chunks: tuple[OutputChunk, ...]
    cursor: str
    complete: bool


class DecisionPage(Frozen, frozen=True):
    """Decisions after a cursor, as `decision_json` writes them. An empty page is the end."""

    decisions: tuple[dict[str, Any], ...]
    cursor: str


class JournalRecord(Frozen, frozen=True):
    """A step as it is stored. `key` is the hash of `value`. JSON holds both in base64."""

    offset: int
    key: bytes
    value: bytes


class JournalPage(Frozen, frozen=True):
    """Steps in order, and the `start` of the next page. An empty page is the end."""

    records: tuple[JournalRecord, ...]
    next: int


class Health(Frozen, frozen=True):
    """The API is serving, and has folded the journal up to this step."""

    step: int


class Problem(Frozen, frozen=True):
    """The body of every error: the cause and the remedy."""

    error: str
