"""What would start a job sooner: it is tried again with fewer GPUs, and a shorter protection."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.explain.dry_run import DryRun
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.queue import debug_lane
from tenure.services.policy.reasons import format_wait

HALVINGS = 3  # of the minimum runtime


def suggestions(prospects: DryRun, job: Job) -> Iterator[str]:
    """The least change of each sort that helps and, if it takes both, the debug lane."""
    view = prospects.view
    start = prospects.start_of(job) - (LAUNCH_ALLOWANCE if job.reservation else 0)
    least = view.policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    in_lane = job.request.gpus > tuning.DEBUG_GPUS and job.min_runtime > least
    narrower = (_variant(view, job, width, job.min_runtime) for width in _narrower(view, job))
    shorter = (_variant(view, job, job.width, time) for time in _other_min_runtimes(view, job))
    found = _first_before(prospects, narrower, start) + _first_before(prospects, shorter, start)
    if in_lane and not job.request.needs.hosts and view.policy.debug_lane:
        best = min(map(prospects.start_of, found), default=start)
        found += _first_before(prospects, [_variant(view, job, tuning.DEBUG_GPUS, least)], best)
    for variant in found:
        wait = prospects.start_of(variant) - view.now
        when = f"in {format_wait(wait)}" if wait > 0 else "now"
        yield f"with {_change(job, variant)} it could start {when}"


def _first_before(prospects: DryRun, variants: Iterable[Job], time: Millis) -> list[Job]:
    return list(islice((each for each in variants if prospects.start_of(each) < time), 1))


def _narrower(view: PoolSnapshot, job: Job) -> Iterator[int]:
    layouts, width = layouts_of(view.pool, job.shape), job.request.gpus
    size = layouts[0].each if layouts and not job.request.needs.hosts else width or 1
    while width := width // 2:
        width -= width % size if width > size else 0
        if not job.request.needs.hosts and layouts_of(view.pool, (width, job.request.needs)):
            yield width


def _other_min_runtimes(view: PoolSnapshot, job: Job) -> list[Millis]:
    """Shorter ones fit the gaps before promises. An unallocated job lacks one altogether."""
    policy, debug = view.policy, view.policy.scaled(tuning.DEBUG_MIN_RUNTIME)
    if not job.min_runtime:
        return [
            time
            for time in (policy.default_min_runtime, debug)
            if 0 < time <= policy.max_min_runtime
        ]
    spent = view.now + job.grace + policy.grace + LAUNCH_ALLOWANCE
    gaps = (
        each.backfill_until - spent
        for each in view.pool.reservation_statuses()
        if each.job is not job
    )
    halves = (job.min_runtime >> count for count in range(1, HALVINGS + 1))
    times = {debug, *halves, *(gap - gap % view.shortest_run for gap in gaps)}
    return sorted((time for time in times if 0 < time < job.min_runtime), reverse=True)


def _variant(view: PoolSnapshot, job: Job, width: int, min_runtime: Millis) -> Job:
    gpus = width if job.request.gpus else 0
    return replace(
        job,
        request=replace(job.request, gpus=gpus),
        width=width,
        parts=job.parts // job.width * width,
        min_runtime=min_runtime,
        debug=debug_lane.is_debug_job(view.policy, gpus, min_runtime),
        queued_since=view.now,
        reservation=None,
    )


def _change(job: Job, variant: Job) -> str:
    changes = []
    if variant.width != job.width:
        changes.append(plural(variant.width, "GPU"))
    if variant.min_runtime != job.min_runtime:
        changes.append(f"a minimum runtime of {format_duration(variant.min_runtime)}")
    return " and ".join(changes) + (", in the debug lane," if variant.debug else "")
