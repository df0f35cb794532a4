"""The fields of `sacct` and `sstat`, for a job and for a step."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.services.slurm.listing.jobs import uid_of
from tenure.services.slurm.listing.steps import MeasuredJob, SlurmStep
from tenure.services.slurm.listing.tables import Heading, with_width
from tenure.services.slurm.notation import format_elapsed, format_memory, format_time
from tenure.services.slurm.options import CLUSTER
from tenure.services.slurm.step_records import Use

_TRES = "billing cpu gres/gpu mem node"
_UNITS = "KMGTP"


class Field(NamedTuple):
    """A negative width is aligned left. With no `of_step`, a step shows its job's value."""

    width: int
    of_job: Callable[[MeasuredJob], object]
    of_step: Callable[[SlurmStep], object] | None = None

    def value(self, row: MeasuredJob | SlurmStep) -> object:
        if isinstance(row, MeasuredJob):
            return self.of_job(row)
        return self.of_step(row) if self.of_step else self.of_job(row.owner)


def _blank(_: object) -> str:
    return ""


def _state(job: MeasuredJob) -> str:
    state, by = job.accounting_state, job.job.cancelled_by
    return f"{state} by {uid}" if (uid := state == "CANCELLED" and by and uid_of(by)) else state


def _limit(job: MeasuredJob, write: Callable[[float], object]) -> object:
    return "UNLIMITED" if job.job.time_limit is None else write(job.job.time_limit)


def _cpu_time(seconds: Callable[[Use], float]) -> Field:
    """Under an hour, Slurm shows thousandths."""

    def value(row: MeasuredJob | SlurmStep) -> str:
        if not 0 < (total := seconds(row.use or Use())) < 3600:
            return format_elapsed(total)
        minutes, thousandths = divmod(round(total * 1000), 60_000)
        return f"{minutes:02}:{thousandths / 1000:06.3f}"

    return Field(10, value, value)


def _measured(write: Callable[[Use, int], str]) -> Field:
    """`write` gets what so many tasks used."""
    return Field(
        10,
        lambda job: write(use, 1) if (use := job.use) else "",
        lambda step: write(use, step.record.tasks) if (use := step.use) else "",
    )


_CPUS = Field(10, lambda j: j.cpus, lambda s: s.record.cpus)
# As in Slurm, these are left to a job's steps, if any are shown.
OF_TASKS = {
    "MaxRSS": _measured(lambda use, _: f"{use.max_kib}K"),
    "AveRSS": _measured(lambda use, tasks: f"{use.total_kib // tasks}K"),
    "AveCPU": _measured(lambda use, tasks: format_elapsed(use.cpu_seconds / tasks)),
}
FIELDS = OF_TASKS | {
    "JobID": Field(-12, lambda j: j.id, lambda s: s.id),
    "JobIDRaw": Field(-12, lambda j: j.raw_id, lambda s: f"{s.owner.raw_id}.{s.record.step}"),
    "JobName": Field(10, lambda j: j.job.name, lambda s: s.record.name),
    "Comment": Field(14, lambda j: j.job.comment, _blank),
    "User": Field(9, lambda j: j.job.user, _blank),
    "UID": Field(6, lambda j: uid_of(j.job.user), _blank),
    "Account": Field(10, lambda j: j.job.budget),
    "Partition": Field(10, lambda j: j.partition, _blank),
    "QOS": Field(10, lambda j: "normal", _blank),
    "Cluster": Field(10, lambda j: CLUSTER),
    "Priority": Field(10, lambda j: j.job.priority, _blank),
    "WCKey": Field(10, lambda j: j.notes.wckey if j.notes else "", _blank),
    "WorkDir": Field(20, lambda j: j.folder, _blank),
    "Constraints": Field(19, lambda j: "&".join(j.job.needs.labels), _blank),
    "State": Field(10, _state, lambda s: s.state),
    "Reason": Field(22, lambda j: "None" if j.started else j.reason, _blank),
    "ExitCode": Field(8, lambda j: j.exit_code, lambda s: s.exit_code),
    "DerivedExitCode": Field(15, lambda j: j.derived_exit_code, _blank),
    "Restarts": Field(8, lambda j: j.restarts, _blank),
    "Submit": Field(19, lambda j: format_time(j.job.submitted)),
    "Eligible": Field(19, lambda j: format_time(j.eligible)),
    "Start": Field(
        19, lambda j: format_time(j.started or j.job.ended), lambda s: format_time(s.record.start)
    ),
    "End": Field(19, lambda j: format_time(j.job.ended), lambda s: format_time(s.end)),
    "Elapsed": Field(10, lambda j: format_elapsed(j.elapsed), lambda s: format_elapsed(s.elapsed)),
    "ElapsedRaw": Field(10, lambda j: j.elapsed, lambda s: s.elapsed),
    "Planned": Field(10, lambda j: format_elapsed(j.waited), _blank),
    "Reserved": Field(10, lambda j: format_elapsed(j.waited), _blank),
    "Timelimit": Field(10, lambda j: _limit(j, format_elapsed), _blank),
    "TimelimitRaw": Field(10, lambda j: _limit(j, lambda s: math.ceil(s / 60)), _blank),
    "CPUTime": Field(
        10,
        lambda j: format_elapsed(j.elapsed * j.cpus),
        lambda s: format_elapsed(s.elapsed * s.record.cpus),
    ),
    "CPUTimeRAW": Field(10, lambda j: j.elapsed * j.cpus, lambda s: s.elapsed * s.record.cpus),
    "TotalCPU": _cpu_time(lambda use: use.cpu_seconds),
    "UserCPU": _cpu_time(lambda use: use.user_seconds),
    "SystemCPU": _cpu_time(lambda use: use.system_seconds),
    "NodeList": Field(15, lambda j: j.nodelist or "None assigned", lambda s: s.record.hosts),
    "NNodes": Field(8, lambda j: j.nodes, lambda s: s.nodes),
    "ReqNodes": Field(8, lambda j: j.nodes, lambda s: s.nodes),
    "AllocNodes": Field(10, lambda j: len(j.hosts), lambda s: s.nodes),
    "NTasks": Field(8, _blank, lambda s: s.record.tasks),
    "AllocCPUS": _CPUS,
    "NCPUS": _CPUS,
    "ReqCPUS": _CPUS._replace(width=8),
    "ReqMem": Field(10, lambda j: format_memory(j.memory), _blank),
    "ReqTRES": Field(10, lambda j: j.tres(_TRES), _blank),
    "AllocTRES": Field(10, lambda j: j.tres(_TRES) if j.started else "", lambda s: s.tres()),
}
# These are blank, as in a Slurm whose plugins do not gather them.
_NOT_GATHERED = (
    "MaxRSSNode MaxRSSTask MaxVMSize AveVMSize MaxPages AvePages MaxDiskRead AveDiskRead "
    "MaxDiskWrite AveDiskWrite MinCPU AveCPUFreq ConsumedEnergy TRESUsageInAve TRESUsageInMax "
    "TRESUsageInTot SubmitLine Group GID Reservation Suspended"
)
FIELDS |= dict.fromkeys(_NOT_GATHERED.split(), Field(10, _blank))
SIZES = ("MaxRSS", "AveRSS", "ReqMem")


def column(item: str) -> tuple[Heading, Field]:
    """The start of a field's name is enough."""
    start = item.partition("%")[0].strip().lower()
    names = [name for name in FIELDS if start and name.lower().startswith(start)]
    if not names:
        raise BadInput(f'Invalid field requested: "{item}". --helpformat lists them.')
    name = min(names, key=lambda name: (name.lower() != start, name in _NOT_GATHERED.split(), name))
    return with_width(Heading(name, FIELDS[name].width), item), FIELDS[name]


def in_units(size: str, unit: str) -> str:
    """Writes a size such as `2048K` in the unit of --units."""
    if unit.upper() not in tuple(_UNITS):
        raise BadInput(f"--units is {unit!r}. Use one of {', '.join(_UNITS)}.")
    if not size or size[-1] not in _UNITS:
        return size
    amount = int(size[:-1]) * 1024.0 ** (_UNITS.index(size[-1]) - _UNITS.index(unit.upper()))
    return f"{amount:.2f}".removesuffix(".00") + unit.upper()
