"""What would start a job sooner: it is tried again with fewer GPUs, and a shorter protection."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis, format_duration, format_wait
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.explain.dry_run import DryRun
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.queue import debug_lane

HALVINGS = 3  # of the minimum runtime


def suggestions(dry_run: DryRun, job: Job) -> Iterator[str]:
    """The smallest change of each sort that helps, and the debug lane if that helps more."""
    snapshot = dry_run.snapshot
    start = dry_run.start_of(job) - (LAUNCH_ALLOWANCE if job.reservation else 0)
    least = snapshot.policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    in_debug_lane = job.request.gpus > tuning.DEBUG_GPUS and job.min_runtime > least
    varied = partial(_variant, snapshot, job)
    narrower = (varied(width, job.min_runtime) for width in _narrower(snapshot, job))
    shorter = (varied(job.width, time) for time in _other_min_runtimes(snapshot, job))
    found = _first_before(dry_run, narrower, start) + _first_before(dry_run, shorter, start)
    if in_debug_lane and _may_be_narrowed(job) and snapshot.policy.debug_lane:
        best = min(map(dry_run.start_of, found), default=start)
        found += _first_before(dry_run, [varied(tuning.DEBUG_GPUS, least)], best)
    for variant in found:
        wait = dry_run.start_of(variant) - snapshot.now
        when = f"in {format_wait(wait)}" if wait > 0 else "now"
        yield f"with {_change(job, variant)} it could start {when}"


def _first_before(dry_run: DryRun, variants: Iterable[Job], time: Millis) -> list[Job]:
    return list(islice((each for each in variants if dry_run.start_of(each) < time), 1))


def _may_be_narrowed(job: Job) -> bool:
    return not (job.request.needs.hosts or job.request.roles)


def _narrower(snapshot: PoolSnapshot, job: Job) -> Iterator[int]:
    if not _may_be_narrowed(job):
        return
    layouts, width = layouts_of(snapshot.pool, job.shape), job.request.gpus
    size = layouts[0].each if layouts else width or 1
    while width := width // 2:
        width -= width % size if width > size else 0
        if layouts_of(snapshot.pool, (width, job.request.needs)):
            yield width


def _other_min_runtimes(snapshot: PoolSnapshot, job: Job) -> list[Millis]:
    """Shorter ones, which fit the gaps before reservations. An unallocated job is offered one."""
    policy, debug = snapshot.policy, snapshot.policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    if not job.min_runtime:
        usual = policy.default_min_runtime, debug
        return [time for time in usual if 0 < time <= policy.max_min_runtime]
    spent = snapshot.now + job.grace + policy.grace + LAUNCH_ALLOWANCE
    statuses = snapshot.pool.reservation_statuses()
    gaps = (each.backfill_until - spent for each in statuses if each.job is not job)
    halves = (job.min_runtime >> count for count in range(1, HALVINGS + 1))
    times = {debug, *halves, *(gap - gap % snapshot.shortest_run for gap in gaps)}
    return sorted((time for time in times if 0 < time < job.min_runtime), reverse=True)


def _variant(snapshot: PoolSnapshot, job: Job, width: int, min_runtime: Millis) -> Job:
    gpus = width if job.request.gpus else 0
    return replace(
        job,
        request=replace(job.request, gpus=gpus),
        width=width,
        parts=job.parts // job.width * width,
        min_runtime=min_runtime,
        debug=not job.request.roles and debug_lane.is_debug_job(snapshot.policy, gpus, min_runtime),
        queued_since=snapshot.now,
        reservation=None,
    )


def _change(job: Job, variant: Job) -> str:
    changes = []
    if variant.width != job.width:
        changes.append(plural(variant.width, "GPU"))
    if variant.min_runtime != job.min_runtime:
        changes.append(f"a minimum runtime of {format_duration(variant.min_runtime)}")
    return " and ".join(changes) + (", in the debug lane," if variant.debug else "")
