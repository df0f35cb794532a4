"""What becomes of a stopped run's work, and how a job that keeps losing it is helped to finish.

known to save   It gets its stop signal, saves, and resumes. Nothing is lost.
suspended       Its host dumps it, and its next run goes on from that image.
neither         The run's work is lost. The job is spared for four times as long as that run, up
                to one window, and is held if it loses a run even then.
"""

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.jobs import Ending, Outcome, SuspendedImage
from tenure.schemas.units import Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import fits_ready_hosts, layouts_of
from tenure.services.policy.plan import Plan

EXIT_CODE_AFTER_SAVING = 75


def with_work_accounted(
    cluster: Cluster,
    now: Millis,
    job: Job,
    end: d.EndRun,
    exits: list[c.Exited],
    image: SuspendedImage | None,
) -> d.EndRun:
    """Adds to a run's end what was saved and what was lost. `exits` are its hosts' reports."""
    run, was_restored = job.running, any(each.was_restored for each in exits)
    if exits and all(each.ending in (Ending.WITHDRAWN, Ending.LAUNCH_FAILED) for each in exits):
        return replace(end, image=run.image)
    saved = any(each.used_timer or each.exit_code == EXIT_CODE_AFTER_SAVING for each in exits)
    has_failed = was_restored and end.is_failure and end.outcome is Outcome.FINISHED
    if job.request.command and job.request.command.shell is not None:
        has_failed = False  # Its owner has typed `exit`, which gives the last command's code.
    if has_failed:  # The restore may be the cause, as when it has closed a connection.
        end = replace(end, outcome=Outcome.LOST, why=c.then(end.why, c.FailedAfterRestore()))
    was_not_restored = run.image is not None and bool(exits) and not was_restored
    image = image if end.outcome is Outcome.PREEMPTED else None
    end = replace(end, saved=saved, image=image, restore_failed=has_failed or was_not_restored)
    if image:
        end = replace(end, why=c.then(end.why, c.Suspended()))
    if saved or job.is_known_to_save:
        return end
    if end.outcome in (Outcome.PREEMPTED, Outcome.LOST) and not image:
        lost = job.work_in_image + run.worked(now)
    else:
        lost = job.work_in_image if was_not_restored else 0
    return _with_loss(cluster, job, end, lost, exits) if lost else end


def hold_if_hopeless(
    cluster: Cluster, job: Job, end: d.EndRun, exits: list[c.Exited]
) -> d.Hold | None:
    """Ask before `end` is applied.

    A run that wrote something may have saved without saying so, and is given longer. Each further
    hold takes as much lost work again.
    """
    window, lost = cluster.config.policy.window, job.work_lost + end.work_lost
    most = tuning.MOST_WINDOWS_LOST * window
    wrote_nothing = exits and all(each.wrote_nothing for each in exits)
    is_at_bound = end.spared_for and job.spared_for >= window
    if is_at_bound and (wrote_nothing or lost // most > job.work_lost // most):
        return d.Hold(job.id, c.HeldForLostWork(job.id, lost))
    return None


def drop_useless_images(plan: Plan) -> None:
    """A suspended job starts afresh once its image is too old, or has long had no host."""
    cluster = plan.cluster
    plan.wake(plan.next_full_pass)
    keep = cluster.config.suspend.keep_images
    for id in sorted(cluster.suspended) if plan.is_full_pass else ():
        job = cluster.jobs[id]
        age = plan.now - job.suspended_at
        if job.reservation or plan.is_full():
            continue
        if age > keep:
            plan.make(d.DropImage(id, job.work_in_image, c.ImageExpired(keep)))
        elif job.is_in_queue and _is_better_afresh(cluster, job, age):
            plan.make(d.DropImage(id, job.work_in_image, c.NoHostCanRestore()))


def _is_better_afresh(cluster: Cluster, job: Job, age: Millis) -> bool:
    """Whether only other hosts can run it, and it has waited as long as its work would take."""
    pools, long_wait = cluster.choices_of(job), cluster.config.policy.scaled(tuning.LONG_WAIT)
    may_return = any(layout.hosts for pool in pools for layout in layouts_of(pool, job.shape))
    if age <= max(long_wait, job.work_in_image if may_return else 0):
        return False
    if any(fits_ready_hosts(pool, job) for pool in pools):
        return False
    afresh = replace(job)
    afresh.set_image(None)
    return any(pool.config.tiers or fits_ready_hosts(pool, afresh) for pool in pools)


def _with_loss(
    cluster: Cluster, job: Job, end: d.EndRun, lost: Millis, exits: list[c.Exited]
) -> d.EndRun:
    """Only a preemption lengthens the sparing. A shell has no end to reach, and saves its files."""
    policy, command = cluster.config.policy, job.request.command
    if command and command.shell:
        return end
    spared_for = 0
    if end.outcome is Outcome.PREEMPTED and not end.image and job.request.requeue:
        least = policy.scaled(tuning.SPARED_AFTER_RESTART)
        spared_for = min(
            max(tuning.SPARED_PER_LOSS * lost, 2 * job.spared_for, least), policy.window
        )
    detail = exits[0].detail if exits and end.outcome is Outcome.PREEMPTED else ""
    why = c.then(end.why, c.LostWork(lost, spared_for if job.min_runtime else 0, detail))
    is_told = end.outcome in (Outcome.PREEMPTED, Outcome.LOST)
    return replace(end, work_lost=lost, spared_for=spared_for, why=why if is_told else end.why)
