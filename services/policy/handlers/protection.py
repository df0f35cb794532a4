"""A job's minimum runtime and grace, and the pools that allow them.

A job has one of each for all its pools. What it names rules out the pools that allow less. What it
does not name is the most that all the remaining pools allow, so a default costs it no pool.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import Policy
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import NEVER, Millis, format_duration
from tenure.schemas.wording import first_few

Policies = Mapping[str, Policy]  # by pool, in the job's order of choice


class Protection(NamedTuple):
    min_runtime: Millis
    grace: Millis
    pools: tuple[str, ...]


def protection_for(request: JobRequest, policies: Policies, old: Job | None) -> Protection | None:
    """None if no pool allows what the job names. `old` is the job before a change."""
    if not (allowing := pools_allowing(request, policies)):
        return None
    has_same_pools = old is not None and old.request.pools == request.pools
    if old and has_same_pools and _keeps_min_runtime(request, old):
        # A run may have been lengthened past the cap of some pools, and a change keeps that.
        had = min(old.min_runtime, request.time_limit or NEVER)
        kept = {name: each for name, each in allowing.items() if each.max_min_runtime >= had}
        allowing = kept or allowing
    strictest = min(allowing.values(), key=lambda policy: policy.max_min_runtime)
    min_runtime = min(min_runtime_for(strictest, request, old), strictest.max_min_runtime)
    grace = min(policy.grace for policy in allowing.values())
    if request.grace is not None:
        grace = request.grace
    elif old and old.request.grace is None and (has_same_pools or old.reservation):
        grace = min(grace, old.grace)
    return Protection(min_runtime, grace, tuple(allowing))


def min_runtime_for(policy: Policy, request: JobRequest, old: Job | None) -> Millis:
    """A job that names none is protected up to its time limit, within the cap."""
    limit = request.time_limit
    if request.min_runtime is not None:
        wanted = request.min_runtime
    elif old and _keeps_min_runtime(request, old):
        wanted = old.min_runtime
    else:
        wanted = policy.default_min_runtime if limit is None else policy.max_min_runtime
    return min(wanted, limit or NEVER)


def _keeps_min_runtime(request: JobRequest, old: Job) -> bool:
    """One that is not named follows only a new limit or new pools.

    It does not grow while the job has a reservation, since other promises may count on it.
    """
    is_same = (old.request.time_limit, old.request.pools) == (request.time_limit, request.pools)
    return request.min_runtime is None and (is_same or old.reservation is not None)


def pools_allowing(request: JobRequest, policies: Policies) -> Policies:
    return {
        name: policy
        for name, policy in policies.items()
        if (request.min_runtime or 0) <= policy.max_min_runtime
        and (request.grace or 0) <= policy.grace
    }


def why_not_allowed(request: JobRequest, policies: Policies, others: Policies) -> str:
    """`others` are the pools that could run the job, and that it does not accept."""
    what, asked = "minimum runtime", request.min_runtime or 0
    caps = {name: policy.max_min_runtime for name, policy in policies.items()}
    if asked <= max(caps.values()):
        caps = {name: policies[name].grace for name, cap in caps.items() if asked <= cap}
        what, asked = "grace", request.grace or 0
    most = format_duration(max(caps.values()))
    fault = f"a {what} of {format_duration(asked)} is over the cap of {most}"
    if others or len(policies) > 1:
        listed = first_few([f"{format_duration(cap)} in pool {name}" for name, cap in caps.items()])
        fault = f"a {what} of {format_duration(asked)} is over the cap of {listed}"
    if len(caps) < len(policies):
        fault += ", and its other pools do not allow its minimum runtime"
    remedy = f"Ask for {most} or less"
    if allowing := pools_allowing(request, others):
        remedy += f", or name a pool that allows it: {first_few(allowing)}"
    return f"{fault}. {remedy}."
