"""The order of the queue.

Budgets go by standing. Within a budget, the user who has used the least goes first, unless the
budget has chosen another order. One user's jobs go by priority, and then by age. A job that has not
yet had a turn goes as if its budget stood a little lower.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, merge, nsmallest
from itertools import chain, groupby, tee
from operator import attrgetter, itemgetter
from typing import TypeVar

from tenure.projections.fair_share.ledger import NOTHING_DUE, UserKey
from tenure.projections.state.jobs import Job, Shape
from tenure.projections.state.queue import SORT_KEYS, QueuesByShape, UserQueue
from tenure.schemas.config.cluster import ROOT, QueueOrder
from tenure.services.policy import tuning
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot

K = TypeVar("K")
Group = tuple[str, float]  # a budget and 0 for all its jobs, or `HEAD_START` for its new ones

_rank = attrgetter("rank")


def best_first(
    plan: Plan,
    snapshot: PoolSnapshot,
    worth_trying: Callable[[], QueuesByShape],
    heads_of: QueuesByShape | None = None,
) -> Iterator[Job]:
    """A few jobs from each queue that is worth trying, and the first of each in `heads_of`.

    A decision moves the standings, so after each one it sorts again. No job is given twice, and a
    budget whose jobs have all been given is not read again.
    """
    seen: set[int] = set()
    finished: dict[Group, set[Shape]] = {}
    while not plan.is_full():
        made, deep = len(plan.decisions), worth_trying()
        queues = heads_of or deep
        for job in _unfinished(snapshot, queues, deep, finished) if queues else ():
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if len(plan.decisions) > made:
                    finished.pop((job.budget, 0.0), None)
                    finished.pop((job.budget, tuning.HEAD_START), None)
                    break
        else:
            return


def head_of_each_queue(snapshot: PoolSnapshot) -> Iterable[Job]:
    jobs = _unfinished(snapshot, snapshot.pool.budgeted.by_shape, {}, {})
    return {job.id: job for job in jobs}.values()


def place_in_line(snapshot: PoolSnapshot, job: Job) -> int:
    """One more than the jobs ahead of it, as standings are now. The job need not be queued."""
    pool, own = snapshot.pool, job.user_key
    user_order = pool.ledger.user_order(snapshot.now)
    in_order = _by_standing(snapshot, [(name, 0.0) for name in snapshot.cluster.leaves])
    budgets = {name: place for place, (name, _) in enumerate([*in_order, (ROOT, 0.0)])}
    ours = budgets[own[0]], user_order[own]
    order, ahead = snapshot.cluster.queue_orders[own[0]], 0
    sort_key = SORT_KEYS[order]
    for user, queue in chain(pool.budgeted.user_queues(), pool.unallocated.user_queues()):
        if user[0] == own[0] and order is not QueueOrder.TURNS:
            ahead += sum(sort_key(other) < sort_key(job) for other in queue.by_rank)
        elif user == own:
            ahead += bisect_left(queue.by_rank, job.rank, key=_rank)
        elif (budgets[user[0]], user_order[user]) < ours:
            ahead += len(queue.by_rank)
    return ahead + 1


def _unfinished(
    snapshot: PoolSnapshot,
    queues: QueuesByShape,
    deep: QueuesByShape,
    finished: dict[Group, set[Shape]],
) -> Iterator[Job]:
    """The head of each of `queues`, and a few jobs more of those that are also in `deep`.

    A job with a head start comes twice: once early, and once in its ordinary place.
    """
    budgets, jobs_of = _keys_of(queues.values()), dict[str, Iterator[Job]]()
    head_starts = (0.0,) if ROOT in budgets else (0.0, tuning.HEAD_START)
    groups = [(budget, head_start) for budget in budgets for head_start in head_starts]
    for group in _by_standing(snapshot, groups) if len(groups) > 1 else groups:
        budget, head_start = group
        deep_shapes = {shape for shape, by_budget in deep.items() if budget in by_budget}
        if group in finished and finished[group] >= deep_shapes:
            continue
        jobs = jobs_of.get(budget) or _jobs_of(snapshot, budget, queues, deep_shapes)
        if head_start:
            jobs, jobs_of[budget] = tee(jobs)
            jobs = _with_head_start(jobs, snapshot.cluster.queue_orders[budget])
        yield from jobs
        finished[group] = deep_shapes


def _by_standing(snapshot: PoolSnapshot, groups: list[Group]) -> Iterator[Group]:
    """Budgets under their share go first, by their own standing.

    The others go by their ancestors' standings, from the top of the tree down.
    """
    accounts, standing = snapshot.pool.ledger.accounts, snapshot.standing

    def level(budget: str, head_start: float) -> float:
        account = accounts[budget]
        return min(standing(account) - head_start, 1.0) if account.due.rate else NOTHING_DUE

    def path(group: Group) -> tuple[list[tuple[float, str]], float]:
        budget, head_start = group
        above = accounts[budget].path[1:]
        return [(standing(account) - head_start, account.name) for account in above], head_start

    for _, tied in groupby(sorted([(level(*group), group) for group in groups]), itemgetter(0)):
        equals = [group for _, group in tied]
        yield from sorted(equals, key=path) if len(equals) > 1 else equals


def _jobs_of(
    snapshot: PoolSnapshot, budget: str, queues: QueuesByShape, deep: set[Shape]
) -> Iterator[Job]:
    order = snapshot.cluster.queue_orders[budget]
    own = [(each[budget], shape in deep) for shape, each in queues.items() if budget in each]
    users, sort_key = _keys_of([by_user for by_user, _ in own]), SORT_KEYS[order]

    def heads(user: UserKey) -> list[Job]:
        jobs: list[Job] = []
        for by_user, is_deep in own:
            if user in by_user:
                jobs += _heads(by_user[user], is_deep, order)
        return sorted(jobs, key=sort_key)[: tuning.JOBS_PER_USER] if len(jobs) > 1 else jobs

    if order is not QueueOrder.TURNS:
        yield from merge(*map(heads, users), key=sort_key)
        return
    heapify(keys := list(map(snapshot.pool.ledger.user_order(snapshot.now).__getitem__, users)))
    while keys:
        yield from heads(heappop(keys)[1])


def _keys_of(mappings: Iterable[Mapping[K, object]]) -> set[K]:
    keys: set[K] = set()
    return keys.union(*mappings)


def _heads(queue: UserQueue, is_deep: bool, order: QueueOrder) -> list[Job]:
    """The first job or, if `is_deep`, the first few and the one that is easiest to backfill."""
    jobs, count = queue.by_rank, tuning.JOBS_PER_QUEUE if is_deep else 1
    if jobs[0].request.priority != jobs[-1].request.priority and order is QueueOrder.AGE:
        heads = nsmallest(count, jobs, key=SORT_KEYS[order])
    else:
        heads = jobs[:count]
    return [*heads, queue.by_stay[0]] if is_deep and len(heads) < len(jobs) else heads


def _with_head_start(jobs: Iterable[Job], order: QueueOrder) -> Iterator[Job]:
    """Those that have had no turn. None passes a job that the budget or its owner has put first."""
    passed: dict[str, int] = {}  # each user's highest priority
    for job in jobs:
        user, priority = job.request.user, job.request.priority
        if not job.has_had_turn:
            if priority >= passed.get(user, priority):
                yield job
        elif order is QueueOrder.TURNS:
            passed.setdefault(user, priority)
        else:
            return
