"""What an administrator sets: the whole configuration, the people, and a new cluster's past."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Unit
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import Person, is_valid_name
from tenure.schemas.config.cluster import Config, find_config_fault
from tenure.schemas.limits import MAX_PEOPLE, MAX_TEXT_LENGTH
from tenure.schemas.units import Millis
from tenure.services.policy.autoscaling.orders import tier_left_with_hosts
from tenure.services.policy.handlers import admission


def configure(cluster: Cluster, now: Millis, event: e.ConfigChanged) -> Iterator[d.Decision]:
    config_state, config = cluster.config_state, event.config
    is_same = (config, event.file or config) == (config_state.lasting, config_state.applied)
    if fault := find_config_fault(config):
        yield d.Refuse(d.Refusal.INVALID, fault)
    elif is_same and cluster.decisions_at_time:  # The first is always recorded.
        yield d.Refuse(d.Refusal.REPEATED, "this configuration is in force already")
    elif event.version not in (None, config_state.version):
        reason = "someone has changed the configuration meanwhile. Look at the difference again."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    elif fault := _job_without_budget(cluster, config) or tier_left_with_hosts(cluster, config):
        yield d.Refuse(d.Refusal.CONFLICT, fault)
    else:
        why = c.Requested(c.RequestKind.CONFIGURED, event.by, event.reason)
        yield d.Configure(config, why, event.file)


def _job_without_budget(cluster: Cluster, config: Config) -> str | None:
    leaves = set(config.leaves())
    for job in cluster.live.values():
        if job.budget not in leaves:
            return (
                f"budget {job.budget!r} would take no jobs, and job {job.id} is in it. "
                "Keep it as it is, with a weight of 0 if you like, until its jobs have ended."
            )
    return None


def set_people(cluster: Cluster, now: Millis, event: e.PeopleChanged) -> Iterator[d.Decision]:
    known = cluster.config_state.people
    people = tuple(person for person in event.people if known.get(person.name) != person)
    removed = tuple(name for name in dict.fromkeys(event.removed) if name in known)
    if fault := next((each for person in people for each in _faults(cluster, person)), None):
        yield d.Refuse(d.Refusal.INVALID, fault)
    elif len(known.keys() | {person.name for person in people}) > MAX_PEOPLE:
        yield d.Refuse(d.Refusal.INVALID, f"there would be over {MAX_PEOPLE:,} people")
    elif not (people or removed):
        yield d.Refuse(d.Refusal.REPEATED, "that is known of these people already")
    else:
        yield d.SetPeople(people, removed, c.Requested(c.RequestKind.SET, event.by, event.reason))


def seed(cluster: Cluster, now: Millis, event: e.UsageSeeded) -> Iterator[d.Decision]:
    pool, uses = cluster.pools.get((event.pool, Unit.GPU)), event.uses
    if pool is None:
        yield d.Refuse(d.Refusal.UNKNOWN, f"there is no pool {event.pool!r}. See `tenure pools`.")
    elif use := next((use for use in uses if use.budget not in cluster.leaves), None):
        fault = admission.budget_fault(cluster, use.budget[:MAX_TEXT_LENGTH])
        yield d.Refuse(d.Refusal.UNKNOWN, fault)
    elif any(not is_valid_name(use.user) or min(use.gpu_seconds, default=0) < 0 for use in uses):
        yield d.Refuse(d.Refusal.INVALID, "a past use is negative, or has an invalid user name")
    elif use := next((use for use in uses if (use.budget, use.user) in pool.ledger.users), None):
        reason = f"{use.user} has usage in {use.budget} already, which would count twice"
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    else:
        yield d.SeedUsage(event.pool, uses, c.Requested(c.RequestKind.SEEDED, event.by))


def _faults(cluster: Cluster, person: Person) -> Iterator[str]:
    for name in (person.name, person.account or person.name):
        if not is_valid_name(name):
            yield f"{name[:40]!r} is no name of a person or an account"
    for budget in (*person.budgets, *person.manages):
        if budget not in cluster.queue_orders:
            yield f"{person.name} is given {budget[:MAX_TEXT_LENGTH]!r}, which is no budget"
