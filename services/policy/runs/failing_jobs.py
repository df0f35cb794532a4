"""Finds a host on which different people's jobs keep failing, though its checks pass.

Only each person's latest run on a host counts, so nobody's own bugs can make a host suspect. A
person whose runs mostly fail on other hosts too is left out.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from math import comb

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.hosts import Cause
from tenure.schemas.units import DAY, Millis
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.suspects import hosts_drained_for, max_drains, require_idle_checks

RUNS_COUNT_FOR = DAY
LEAST_PEOPLE = 3
TOO_UNLIKELY = Fraction(1, 500)  # the chance of so many failures on a host that is like the rest


def weigh_failures(cluster: Cluster, now: Millis, host: Host) -> Iterator[d.Decision]:
    """For a host on which a run has just failed."""
    if not (why := _suspicion(cluster, now, host)):
        return
    name, is_known = host.spec.name, host.failing_jobs is not None
    yield d.NoteFailures(name, why)
    if not is_known:
        yield from notify_operators(cluster, c.HostSuspected(name, why), host=name)
    out = hosts_drained_for(cluster, Cause.FAULT, Cause.SUSPECT, Cause.CHECK)
    if host.ready and out < max_drains(cluster):
        yield from require_idle_checks(cluster, name, why)


def _suspicion(cluster: Cluster, now: Millis, host: Host) -> c.JobsKeepFailing | None:
    here = dict(_recent_runs(host, now))
    if sum(here.values()) < LEAST_PEOPLE:
        return None
    others = (each for each in cluster.hosts.values() if each.spec.pool == host.spec.pool)
    elsewhere = Counter(
        run for each in others if each is not host for run in _recent_runs(each, now)
    )
    counted = [here[user] for user in here if elsewhere[user, True] <= elsewhere[user, False]]
    failed, people = sum(counted), len(counted)
    others_failed = sum(count for (_, has_failed), count in elsewhere.items() if has_failed)
    rate = Fraction(others_failed + 1, elsewhere.total() + 2)  # With no runs elsewhere, a half.
    is_many = failed >= LEAST_PEOPLE and 2 * failed >= people
    if is_many and _chance_of_at_least(failed, people, rate) < TOO_UNLIKELY:
        return c.JobsKeepFailing(failed, people, others_failed, elsewhere.total())
    return None


def _recent_runs(host: Host, now: Millis) -> Iterator[tuple[str, bool]]:
    """Each person, and whether their latest run failed."""
    runs = host.latest_runs.items()
    return ((user, run.failed) for user, run in runs if now - run.time < RUNS_COUNT_FOR)


def _chance_of_at_least(failures: int, runs: int, rate: Fraction) -> Fraction:
    counts = range(failures, runs + 1)
    return sum((comb(runs, n) * rate**n * (1 - rate) ** (runs - n) for n in counts), Fraction())
