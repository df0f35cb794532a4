"""usage.csv: who used how much in each hour of a history's last week, to seed a new cluster."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tenure.schemas.frozen import Frozen
from tenure.schemas.http.budgets import MAX_SEEDED_HOURS
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import DAY, HOUR, LONGEST_DURATION, Millis, seconds
from tenure.schemas.usage import PastUse
from tenure.services.importer.history import PastRun
from tenure.services.simulator.trace import MAX_GPUS

COLUMNS = ("budget", "user", "hours_ago", "gpu_hours")
HOURS_KEPT = 7 * DAY // HOUR


class UsageRow(Frozen, frozen=True):
    """Use in the hour that ended `hours_ago` hours before the history did. The last hour is 0."""

    budget: str
    user: str
    hours_ago: int
    gpu_hours: float


def read_usage(path: Path | str) -> list[UsageRow]:
    """In the order of the rows. A file with only its header is a week with no use."""
    table = TableFile(Path(path), COLUMNS, numbers=("hours_ago", "gpu_hours"))
    return [_row(table, *cells) for cells in table]


def _row(table: TableFile, budget: str, user: str, hours_ago: str, gpu_hours: str) -> UsageRow:
    hours = table.whole_number("hours_ago", hours_ago, 0, LONGEST_DURATION // HOUR, "hours")
    used = table.number("gpu_hours", gpu_hours, 0, MAX_GPUS, "GPU-hours")
    return UsageRow(table.text("budget", budget), table.text("user", user), hours, used)


def by_user(rows: Iterable[UsageRow]) -> list[PastUse]:
    """Rows for the same hour add up. Those that are too old to seed a cluster are left out."""
    used: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        if row.gpu_hours and row.hours_ago < MAX_SEEDED_HOURS:
            hours = used.setdefault((row.budget, row.user), [])
            hours += [0] * (row.hours_ago + 1 - len(hours))
            hours[row.hours_ago] += row.gpu_hours * seconds(HOUR)
    return [PastUse(*key, tuple(map(round, hours))) for key, hours in used.items()]


def last_week(
    runs: Iterable[PastRun], end: Millis, budget_of: Callable[[PastRun], str]
) -> list[UsageRow]:
    """The use in each of the last hours. Unallocated runs are never charged, so are left out."""
    used: dict[tuple[str, str, int], float] = {}
    for run in runs:
        if run.min_runtime == 0 or not run.gpus * run.work:
            continue
        newest, oldest = end - run.end, min(end - run.start, HOURS_KEPT * HOUR)
        gpus = run.gpus * run.work / (run.end - run.start)
        for hour in range(newest // HOUR, -(-oldest // HOUR)):
            held = min(oldest, (hour + 1) * HOUR) - max(newest, hour * HOUR)
            key = budget_of(run), run.user, hour
            used[key] = used.get(key, 0) + gpus * held / HOUR
    return [UsageRow(*key, used[key]) for key in sorted(used)]
