"""The entry point of the policy: `decide` handles a batch of events, then runs one cycle.

There is no I/O here, no clock and no chance. The live service, the audit and the simulator all
call `decide`, and the same state, time and events always give the same decisions.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.events import Event
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.schemas.units import Millis
from tenure.services.policy.autoscaling import orders, resizing
from tenure.services.policy.handlers import budget_changes
from tenure.services.policy.handlers.dispatch import handle, refuse_for_fault
from tenure.services.policy.hosts import drains, idle_checks, periodic_checks, remediation
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption import reservations
from tenure.services.policy.queue import dependencies, scheduling
from tenure.services.policy.runs import idleness, lost_work, timers

POLICY_VERSION = 2  # Raise it with any change that can change a decision or its cause.
CYCLE = -1  # the part of a step that follows its events


class Decided(NamedTuple):
    answers: list[tuple[Decision, ...]]  # for each event handled. A full step leaves the rest.
    cycle: tuple[Decision, ...]
    wake_at: Millis | None


class CoreFault(Exception):
    """The core has raised, which is a bug. The cluster is left half changed, so fold it again.

    `part` is the index of the event that was being handled, or `CYCLE`.
    """

    def __init__(self, part: int) -> None:
        super().__init__("in the cycle" if part == CYCLE else f"on event {part} of the step")
        self.part = part


def decide(
    cluster: Cluster,
    now: Millis,
    events: Sequence[Event],
    new_leader: bool = False,
    faulty: Container[int] = (),
) -> Decided:
    """Handles the events, then runs the cycle. Each decision is applied as it is made.

    `faulty` has the parts of the step on which the core raised before. They are only refused.
    """
    answers: list[tuple[Decision, ...]] = []
    part, last_decision, last_job = CYCLE, cluster.time, cluster.last_job
    try:
        plan, waits = Plan(cluster, now), timers.lease_waits(cluster) if new_leader else {}
        for part, event in enumerate(events):
            if plan.is_full() or cluster.last_job - last_job >= MAX_ARRAY_TASKS:
                plan.wake(now)
                break
            handler = refuse_for_fault if part in faulty else handle
            answers.append(plan.make_all(handler(cluster, now, event)))
        part = CYCLE
        plan.begin_cycle()
        timers.restart_lease_waits(plan, waits, last_decision)
        if CYCLE in faulty:
            plan.make(Refuse(Refusal.FAULT, "the scheduler's cycle fails, so nothing is started"))
        else:
            cycle(plan)
    except Exception as error:
        raise CoreFault(part) from error
    return Decided(answers, tuple(plan.decisions), plan.wake_at)


def cycle(plan: Plan) -> None:
    timers.fire_timers(plan)
    budget_changes.apply_planned_changes(plan)
    periodic_checks.take_out_due_hosts(plan)
    if plan.cluster.unhealthy_or_draining:
        maintain_hosts(plan)
    idleness.demote_idle_runs(plan)
    dependencies.open_gates(plan)
    if plan.cluster.suspended:
        lost_work.drop_useless_images(plan)
    for _ in plan.rounds():
        for pool in plan.cluster.pools.values():
            if pool.is_in_demand():
                schedule_pool(plan, plan.snapshot_of(pool))
    scheduling.preempt_runs_past_their_cap(plan)
    resizing.resize_pools(plan)
    budget_changes.remove_closed_budgets(plan)
    reservations.wake_for_reservations(plan)
    timers.wake_for_timers(plan)


def maintain_hosts(plan: Plan) -> None:
    drains.keep_maintenance_windows(plan)
    remediation.remediate_sick_hosts(plan)
    orders.lose_reclaimed_hosts(plan)
    idle_checks.advance_idle_checks(plan)
    drains.empty_draining_hosts(plan)


def schedule_pool(plan: Plan, snapshot: PoolSnapshot) -> None:
    reservations.keep_reservations(plan, snapshot)
    scheduling.start_debug_jobs(plan, snapshot)
    scheduling.start_by_standing(plan, snapshot)
    scheduling.restore_debug_headroom(plan, snapshot)
    scheduling.fill_with_unallocated(plan, snapshot)
    scheduling.wake_for_full_pass(plan, snapshot)
