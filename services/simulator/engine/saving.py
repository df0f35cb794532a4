"""What the core is told of how jobs keep their work: by their owners, and by their hosts."""

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest, Outcome, Suspend, SuspendedImage
from tenure.services.simulator.schedule import Costs, ScheduledJob
from tenure.services.simulator.trace import KeepsWork, TraceJob


def suspend_settings(given: SuspendSettings, costs: Costs) -> SuspendSettings:
    """A `dump_time` of 0 would mean that no run is suspended, and not that it takes no time."""
    return replace(given, folder="/shared", dump_time=max(1, costs.dump_time))


def able_to_suspend(host: HostSpec) -> HostSpec:
    """Hosts are alike if their GPUs are of one model."""
    return replace(host, suspend_kind=f"simulated {host.gpu_model}", suspends_gpus=True)


def request_of(row: TraceJob) -> JobRequest:
    return replace(
        row.request(),
        saves_work=row.keeps_work in (KeepsWork.SIGNAL, KeepsWork.PERIODICALLY),
        suspend=Suspend.AUTO if row.keeps_work is KeepsWork.SUSPENDED else Suspend.NEVER,
    )


def exit_of(cluster: Cluster, job: ScheduledJob, rank: int) -> RunExited:
    """What the host of this rank reports when the job's last run leaves it."""
    number, run = len(job.runs), job.runs[-1]
    host, image = run.members[rank].host, None
    if run.is_suspended:
        image = SuspendedImage(number, digest="", host_kind=cluster.hosts[host].spec.suspend_kind)
    return RunExited(
        job.id,
        number,
        host,
        Ending.EXITED if run.outcome is Outcome.FINISHED else Ending.STOPPED,
        exit_code=0,
        wrote_nothing=not job.row.keeps_work.has_checkpoints,
        was_restored=run.was_restored,
        image=image,
    )
