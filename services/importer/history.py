"""What every source is read into: the runs that took place, and a count of what was left out."""

from collections import Counter
from dataclasses import dataclass, field

from tenure.schemas.cluster_file.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis
from tenure.services.simulator.wishes import NO_WISHES, Wishes

NEVER_STARTED = "never started, so the work is unknown"
NO_WORK = "ran for no time"
STILL_RUNNING = "unfinished at the end: the work until then counts"


class PastRun(Frozen, frozen=True):
    """A run as it happened, or all of a job's runs as one. A dump holds millions of them.

    `work` leaves out any time that it was suspended or queued again. `min_runtime` is its own or,
    from a scheduler that has no such thing, the most that it could have been: its time limit.
    `gpus` is what it was charged for.
    """

    job: str
    submit: Millis
    start: Millis
    end: Millis
    work: Millis
    gpus: float
    budget: str
    user: str
    min_runtime: Millis | None = None
    wishes: Wishes = NO_WISHES
    gpus_used: int = 0  # in whole or in part, where the source tells
    start_known: bool = True


@dataclass
class Tally:
    """Counts by reason, with where the first of each is."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, where: str, count: int = 1) -> None:
        self.counts[reason] += count
        self.firsts.setdefault(reason, where)


@dataclass
class History:
    """`end` is the last moment that the source knows of. The rest is what it tells of the hosts."""

    runs: list[PastRun] = field(default_factory=list)
    end: Millis = 0
    skipped: Tally = field(default_factory=Tally)
    adjusted: Tally = field(default_factory=Tally)
    notes: list[str] = field(default_factory=list)
    host_gpus: int | None = None
    capacity: int | None = None
    cluster: ClusterFile | None = None  # Only Tenure's own journal has one.
