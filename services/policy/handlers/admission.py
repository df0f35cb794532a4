"""Admission: a submitted job gets its terms, or a refusal that says what to change."""

import re
from collections.abc import Iterator
from itertools import chain

from msgspec.structs import asdict, replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job, Shape, admitted, constraints_of, width_of
from tenure.projections.state.pool import Pool, Unit
from tenure.schemas import causes as c
from tenure.schemas.decisions import Admit, Refusal, Refuse
from tenure.schemas.endpoints import endpoint_faults
from tenure.schemas.jobs import JobRequest
from tenure.schemas.limits import (
    MAX_LIVE_JOBS,
    MAX_LIVE_JOBS_PER_USER,
    MAX_RETRIES,
    MAX_TEXT_LENGTH,
)
from tenure.schemas.needs import Needs, need_faults
from tenure.schemas.roles import role_faults
from tenure.schemas.units import LONGEST_DURATION, Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy import caps
from tenure.services.policy.handlers.people import default_budget, person_named
from tenure.services.policy.handlers.protection import Policies, protection_for, why_not_allowed
from tenure.services.policy.handlers.whole_hosts import with_whole_hosts
from tenure.services.policy.placement.layouts import layouts_of, why_never_fits
from tenure.services.policy.queue import debug_lane
from tenure.services.policy.queue.dependencies import gate_faults

MAX_BUDGETS_LISTED = 12
_NO_NEEDS = Needs()
_RESTRICTIONS = "one host for each way of restricting accounts"  # a key of `Pool.cache`
_NEVER_CHANGED = ("user", "key", "hold", "lease", "roles", "begin", "max_failures")


def admit(
    cluster: Cluster, now: Millis, request: JobRequest, is_vouched_for: bool = True
) -> Admit | Refuse:
    """A request is vouched for if an API has checked its sender's token."""
    user, key, request = request.user, request.key, with_whole_hosts(cluster, request)
    if fault := next(_text_faults(request), None):
        return Refuse(Refusal.INVALID, fault, None, user[:MAX_TEXT_LENGTH], key)
    if key is not None and (earlier := cluster.keys.get((user, key))):
        return _refuse_repeat(earlier, request)
    faults = chain(
        () if is_vouched_for else _owner_faults(cluster, request),
        _term_faults(cluster, request),
        gate_faults(cluster, request),
        _limit_faults(cluster, request),
    )
    terms = next(faults, None) or _terms(cluster, now, request, budget_of(cluster, request))
    return Refuse(Refusal.INVALID, terms, None, user, key) if isinstance(terms, str) else terms


def admit_change(cluster: Cluster, now: Millis, job: Job, asked: JobRequest) -> Admit | Refuse:
    """The terms that a waiting job would get. It keeps its command, array and dependencies.

    The terms leave those out: repeated for every task, they could make a step too large.
    """
    request = with_whole_hosts(cluster, changed_request(job, asked))
    if request == changed_request(job, job.request):
        return Refuse(Refusal.REPEATED, f"job {job.id} has those terms already", job.id)
    faults = chain(_text_faults(request), _term_faults(cluster, request))
    budget = job.budget if request.budget is None else request.budget
    terms = next(faults, None) or _terms(cluster, now, request, budget, job)
    return Refuse(Refusal.INVALID, terms, job.id) if isinstance(terms, str) else terms


def changed_request(job: Job, asked: JobRequest) -> JobRequest:
    kept = {name: getattr(job.request, name) for name in _NEVER_CHANGED}
    return replace(asked, command=None, array=None, after=(), **kept)


def _terms(
    cluster: Cluster, now: Millis, request: JobRequest, budget: str, old: Job | None = None
) -> Admit | str:
    account = _restricted_account(cluster, request)
    shape = width_of(request), constraints_of(request, account) or request.needs
    if isinstance(pools := _pools(cluster, request, shape), str):
        return pools
    policies = _policies(cluster, pools)
    if not (protection := protection_for(request, policies, old)):
        known = cluster.pools_for(request.gpus)
        others = [pool for pool in known if pool not in pools and layouts_of(pool, shape)]
        return why_not_allowed(request, policies, _policies(cluster, others))
    min_runtime, grace, names = protection
    is_cut = min_runtime < (request.min_runtime or 0)
    layouts = (each for pool in pools if pool.name in names for each in layouts_of(pool, shape))
    terms = Admit(
        job=old.id if old else cluster.last_job + 1,
        request=request,
        budget=budget,
        min_runtime=min_runtime,
        grace=grace,
        why=c.Admitted(request.hold, request.time_limit if is_cut else None),
        debug=_is_debug(cluster, request, min_runtime),
        pools=names,
        gpu_part=max(layout.gpu_parts[1] for layout in layouts),
        account=account,
    )
    if not cluster.caps.by_budget:
        return terms
    if request.min_runtime is None:
        terms = _within_caps(cluster, now, terms, old)
    more_waiting = int(budget != old.budget) if old else request.size
    return next(caps.admission_faults(cluster, admitted(terms, now), more_waiting), terms)


def _policies(cluster: Cluster, pools: list[Pool]) -> Policies:
    return {pool.name: cluster.config.policy_in(pool.name) for pool in pools}


def _within_caps(cluster: Cluster, now: Millis, terms: Admit, old: Job | None) -> Admit:
    """A cap should not refuse a job, or keep it waiting, for protection that it never asked for.

    Such a job gets the default instead, or keeps what it had before a change.
    """
    job, least = admitted(terms, now), cluster.config.policy.default_min_runtime
    if old and old.budget == job.budget and old.width >= job.width:
        least = max(least, old.min_runtime)
    if job.min_runtime <= least or not (budget := caps.find_too_tight(cluster, job, now)):
        return terms
    why = c.Admitted(job.request.hold, capped_by=budget)
    return replace(terms, min_runtime=least, debug=_is_debug(cluster, job.request, least), why=why)


def _is_debug(cluster: Cluster, request: JobRequest, min_runtime: Millis) -> bool:
    is_small = debug_lane.is_debug_job(cluster.config.policy, request.gpus, min_runtime)
    return is_small and request.needs.hosts < 2 and not request.roles


def budget_of(cluster: Cluster, request: JobRequest) -> str:
    """The one that it names, else its owner's default, else the first."""
    if request.budget is not None:
        return request.budget
    own = default_budget(cluster, person_named(cluster, request.user))
    return own or next(leaf for leaf in cluster.leaves if leaf not in cluster.closed)


def _owner_faults(cluster: Cluster, request: JobRequest) -> Iterator[str]:
    """A cluster with no people takes any name."""
    user, people = request.user, cluster.config_state.people
    if people and user not in people:
        yield f"nobody is called {user!r}. Use a name from `tenure people list`, or add this one."
    elif people and request.budget is None:
        own = default_budget(cluster, person_named(cluster, user))
        if own is None or own in cluster.closed or own not in cluster.leaves:
            yield f"{user} has no open budget, and the job names none. Name one."


def _limit_faults(cluster: Cluster, request: JobRequest) -> Iterator[str]:
    for whose, live, most in (
        (request.user, cluster.live_by_user[request.user], MAX_LIVE_JOBS_PER_USER),
        ("the cluster", len(cluster.live), MAX_LIVE_JOBS),
    ):
        if live + request.size > most:
            yield (
                f"{whose} has {live:,} live jobs, and {request.size:,} more would pass the limit "
                f"of {most:,} that are queued or running. Cancel some, or wait until some end."
            )


def _pools(cluster: Cluster, request: JobRequest, shape: Shape) -> list[Pool] | str:
    """The pools that it accepts and that could run it, in order of choice, or else why none."""
    known = {pool.name: pool for pool in cluster.pools_for(request.gpus)}
    if not known:
        return "no host has joined the cluster yet. Start `tenure agent` on one."
    if unknown := [name[:MAX_TEXT_LENGTH] for name in request.pools if name not in known]:
        return f"there is no pool {unknown[0]!r} with hosts. Use {', '.join(known)}."
    if request.pools:
        pools = [known[name] for name in dict.fromkeys(request.pools)]
    else:
        pools = [pool for pool in known.values() if not pool.config.by_request]
        if len(pools) > 1:
            pools.sort(key=lambda pool: _default_order(cluster, pool))
    if not pools:
        return f"each pool takes only jobs that name it. Name one of: {', '.join(known)}."
    obstacles = {pool.name: why_never_fits(pool, shape) for pool in pools}
    if all(obstacles.values()):
        opening = "In pool {}, " if len(known) > 1 else ""
        return " ".join(f"{opening.format(name)}{why}" for name, why in obstacles.items())
    return [pool for pool in pools if not obstacles[pool.name]]


def _default_order(cluster: Cluster, pool: Pool) -> tuple[bool, bool, int]:
    """A job with no GPU prefers pools with none. Fixed pools go before those that cost money."""
    listed = [each.name for each in cluster.config.pools] + [pool.name]
    has_gpus = cluster.pools[pool.name, Unit.GPU].ledger.capacity > 0
    return pool.unit is Unit.CPU and has_gpus, bool(pool.config.tiers), listed.index(pool.name)


def _restricted_account(cluster: Cluster, request: JobRequest) -> str:
    """The owner's account, if some host would not run its jobs.

    Otherwise it is left out, so that different people's jobs can share a shape in the queue.
    """
    account = cluster.config_state.account_of(request.user)
    for pool in cluster.pools_for(request.gpus):
        if _RESTRICTIONS not in pool.cache:
            specs = (slots.spec for slots in pool.numbered.values())
            kinds = {(spec.only_account, spec.refuses_root): spec for spec in specs}
            pool.cache[_RESTRICTIONS] = list(kinds.values())
        if not all(spec.runs_jobs_of(account) for spec in pool.cache[_RESTRICTIONS]):
            return account
    return ""


def _refuse_repeat(earlier: Job, request: JobRequest) -> Refuse:
    was, asked = _comparable(earlier.first_request or earlier.request), _comparable(request)
    if was == asked:
        refusal, reason = Refusal.REPEATED, f"this is job {earlier.id} again"
    else:
        refusal = Refusal.CONFLICT
        differing = (name for name, value in asdict(was).items() if value != getattr(asked, name))
        what = ", ".join(differing).replace("command", "command or folder")
        reason = (
            f"the key {request.key!r} belongs to job {earlier.id}, which asked for something "
            f"else ({what}). Use another key."
        )
    return Refuse(refusal, reason, earlier.id, request.user, request.key)


def _comparable(request: JobRequest) -> JobRequest:
    """A retry may come from another shell, so its environment and umask do not count.

    Nor does its time to begin, which may have been given as a time from now, or its commit.
    """
    command = request.command and replace(request.command, environment=None, umask=None, commit="")
    return replace(request, command=command, begin=None)


def _text_faults(request: JobRequest) -> Iterator[str]:
    if not request.user:
        yield "the job has no user. Name its owner."
    labels = {
        "user": request.user,
        "name": request.name,
        "comment": request.comment,
        "key": request.key or "",
        "budget": request.budget or "",
    }
    for label, text in labels.items():
        if len(text) > MAX_TEXT_LENGTH:
            yield f"the {label} has {len(text):,} characters. Use at most {MAX_TEXT_LENGTH}."
        if "\0" in text:
            yield f"the {label} holds a NUL character. Remove it."
    if command := request.command:
        if not command.argv or not command.argv[0]:
            yield "the command is empty. Name a program to run."
        of_roles = (word for role in command.roles for word in role.argv)
        if any("\0" in text for text in (*command.argv, *of_roles, command.folder)):
            yield "the command or its folder holds a NUL character. Remove it."
        yield from endpoint_faults(command.endpoints, [role.name for role in request.roles])


def _term_faults(cluster: Cluster, request: JobRequest) -> Iterator[str]:
    if request.budget is not None and request.budget not in cluster.leaves:
        yield budget_fault(cluster, request.budget)
    if request.budget in cluster.closed:
        yield f"budget {request.budget!r} is closed, and takes no new job. Use another."
    for name, asked in (
        ("minimum runtime", request.min_runtime),
        ("grace", request.grace),
        ("time limit", request.time_limit),
    ):
        if asked is not None and asked < 0:
            yield f"the {name} is negative. Ask for 0 or more."
    if (limit := request.time_limit or 0) > LONGEST_DURATION:
        most = format_duration(LONGEST_DURATION)
        yield (
            f"a time limit of {format_duration(limit)} is over the cap of {most}. "
            f"Ask for {most} or less."
        )
    if request.time_limit == 0:
        yield "a time limit of 0 leaves no time to run. Give a longer one, or none."
    if request.gpus < 0:
        yield f"a job cannot have {request.gpus} GPUs. Ask for 0 or more."
    if not 0 <= request.retries <= MAX_RETRIES:
        yield f"a job cannot have {request.retries:,} retries. Ask for 0 to {MAX_RETRIES}."
    if request.roles:
        yield from role_faults(request.roles, request.gpus, request.needs)
    if request.needs != _NO_NEEDS:
        yield from need_faults(request.needs, request.gpus)
    webhook, allowed = request.command and request.command.webhook, cluster.config.jobs.webhooks
    if webhook and not (webhook.startswith(allowed) and _is_plain_url(webhook)):
        choices = " or ".join(allowed) or "an address that an administrator lists"
        yield f"a job's webhook must be a plain URL that starts with {choices}, in [jobs] webhooks."


def _is_plain_url(url: str) -> bool:
    """With dots in its path it could climb out of the prefix that allows it."""
    return re.search(r"[\s\\\0]|/(\.|%2e){2}", url, re.IGNORECASE) is None


def budget_fault(cluster: Cluster, budget: str) -> str:
    below = [leaf for leaf in cluster.leaves if leaf.startswith(budget + "/")]
    choices = below or list(cluster.leaves)
    listed = ", ".join(choices[:MAX_BUDGETS_LISTED])
    if len(choices) > MAX_BUDGETS_LISTED:
        listed += f" and {plural(len(choices) - MAX_BUDGETS_LISTED, 'other')}"
    if below:
        return f"budget {budget!r} is divided, and jobs go to its parts. Use one of: {listed}."
    return f"there is no budget {budget!r}. Use one of: {listed}."
