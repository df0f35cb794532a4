"""Times, durations, percentages, and the state of a job or a host, in words."""

import time
from typing import TYPE_CHECKING

from tenure.schemas.http.jobs import JobSummary
from tenure.schemas.jobs import JobState
from tenure.schemas.notation import format_indices
from tenure.schemas.units import format_seconds
from tenure.schemas.wording import first_few

if TYPE_CHECKING:
    from tenure.schemas.http.hosts import HostView


def format_time(moment: float) -> str:
    """Local time, with the date unless it is today."""
    local = time.localtime(moment)
    today = local[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M:%S", local)


def format_elapsed(seconds: float) -> str:
    """A measured duration, rounded to the second."""
    return format_seconds(max(0, round(seconds)))


def format_deadline(moment: float) -> str:
    """Such as `14:30:00 (in 2h)`."""
    left = moment - time.time()
    return format_time(moment) + (f" (in {format_elapsed(left)})" if left >= 1 else "")


def percent(part: float | None, decimals: int = 1) -> str | None:
    return None if part is None else f"{part:.{decimals}%}"


def host_and_gpus(host: str, gpus: tuple[int, ...]) -> str:
    """Such as `h100-1:0-3,6`."""
    return f"{host}:{format_indices(sorted(gpus))}" if gpus else host


def job_detail(job: JobSummary) -> str:
    """The job's reason, with its hosts or its promised start if it has any."""
    if job.hosts:
        return f"on {first_few(job.hosts)} ({job.reason})"
    if job.start_by is not None:
        return f"{job.reason.rstrip('.')}; starts by {format_time(job.start_by)}"
    return job.reason


def host_detail(host: "HostView") -> str:
    """Why a host is out of use, and when it will be empty and back."""
    start, end = host.maintenance_empty_by, host.maintenance_until
    parts = [host.reason.rstrip(".")]
    if host.is_silent and host.state != "lost":
        parts.append("its agent is silent")
    if start is not None and start != host.empty_by and start > time.time():
        parts.append(f"maintenance starts at {format_time(start)}")
    if host.empty_by is not None:
        parts.append(f"empty by {format_deadline(host.empty_by)}")
    if end is not None:
        parts.append(f"maintenance ends at {format_time(end)}")
    return "; ".join(filter(None, parts))


def job_label(job: JobSummary) -> str:
    return f"{'array' if job.tasks else 'job'} {job.reference}"


def status_line(job: JobSummary) -> str:
    match job.state:
        case JobState.RUNNING:
            return f"{job_label(job)} is running {job_detail(job)}"
        case JobState.QUEUED:
            return f"{job_label(job)} is queued: {job_detail(job)}"
        case JobState.CANCELLED if job.cancelled_by:
            return f"{job_label(job)} was {job.reason}"
        case JobState.CANCELLED:
            return f"{job_label(job)} was cancelled: {job.reason}"
    return f"{job_label(job)} {job.state}: {job.reason}"
