"""The order of the queue: budgets by standing, their users by turns, a user's jobs by rank."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, merge, nsmallest
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import TypeVar

from tenure.projections.fair_share.ledger import NOTHING_DUE, UserKey
from tenure.projections.state.jobs import Job, Shape
from tenure.projections.state.queue import QueuesByShape, UserQueue
from tenure.schemas.config.cluster import ROOT, QueueOrder
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.plan import Plan
from tenure.services.policy.pool_snapshot import PoolSnapshot

K = TypeVar("K")
Wanted = Callable[[], QueuesByShape]
Group = tuple[str, float]  # a budget's jobs, or only its gangs with a head start

_rank = attrgetter("rank")
_KEYS = {
    QueueOrder.TURNS: _rank,
    QueueOrder.PRIORITY: _rank,
    QueueOrder.AGE: attrgetter("queued_since", "id"),
    QueueOrder.SMALLEST: attrgetter("parts", "rank"),
}


def best_first(
    plan: Plan, view: PoolSnapshot, wanted: Wanted, firsts_of: QueuesByShape | None = None
) -> Iterator[Job]:
    """A few jobs from each wanted line, and the first of each line in `firsts_of`; each once.

    A decision moves standings, so it sorts anew. It does not read again what it has finished.
    """
    seen: set[int] = set()
    finished: dict[Group, set[Shape]] = {}
    while not plan.is_full():
        made, deep = len(plan.decisions), wanted()
        shelves = firsts_of or deep
        for job in _unfinished(view, shelves, deep, finished) if shelves else ():
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if len(plan.decisions) > made:
                    finished.pop((job.budget, 0.0), None)
                    finished.pop((job.budget, tuning.HEAD_START), None)
                    break
        else:
            return


def first_of_each_line(view: PoolSnapshot) -> Iterable[Job]:
    jobs = _unfinished(view, view.pool.budgeted.by_shape, {}, {})
    return {job.id: job for job in jobs}.values()


def place_in_line(view: PoolSnapshot, job: Job) -> int:
    """One more than the jobs ahead of it, as standings are now. The job need not be queued."""
    pool, own, user_order = view.pool, job.user_key, view.pool.ledger.user_order(view.now)
    in_order = _by_standing(view, [(name, 0.0) for name in view.cluster.leaves])
    budgets = {name: place for place, (name, _) in enumerate([*in_order, (ROOT, 0.0)])}
    ours = budgets[own[0]], user_order[own]
    order, ahead = view.cluster.queue_orders[own[0]], 0
    for turn, line in chain(pool.budgeted.lines(), pool.unallocated.lines()):
        if turn[0] == own[0] and order is not QueueOrder.TURNS:
            ahead += sum(_KEYS[order](other) < _KEYS[order](job) for other in line.by_rank)
        elif turn == own:
            ahead += bisect_left(line.by_rank, job.rank, key=_rank)
        elif (budgets[turn[0]], user_order[turn]) < ours:
            ahead += len(line.by_rank)
    return ahead + 1


def _unfinished(
    view: PoolSnapshot,
    shelves: QueuesByShape,
    deep: QueuesByShape,
    finished: dict[Group, set[Shape]],
) -> Iterator[Job]:
    """A gang with a head start comes twice."""
    budgets, gangs = _keys_of(shelves.values()), {}
    if ROOT not in budgets:
        gangs = {shape: shelf for shape, shelf in shelves.items() if is_gang(view.pool, shape)}
    groups = [(budget, 0.0) for budget in budgets]
    groups += [(budget, tuning.HEAD_START) for budget in _keys_of(gangs.values())]
    for group in _by_standing(view, groups) if len(groups) > 1 else groups:
        budget, head_start = group
        deep_shapes = {shape for shape, shelf in deep.items() if budget in shelf}
        if group in finished and finished[group] >= deep_shapes:
            continue
        if head_start:
            yield from _gangs_with_head_start(view, budget, gangs)
        else:
            yield from _jobs_of(view, budget, shelves, deep_shapes)
        finished[group] = deep_shapes


def _by_standing(view: PoolSnapshot, groups: list[Group]) -> Iterator[Group]:
    """Budgets under their share go first. The others are compared where their paths part."""
    accounts, standing = view.pool.ledger.accounts, view.standing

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
    view: PoolSnapshot, budget: str, shelves: QueuesByShape, deep: set[Shape]
) -> Iterator[Job]:
    order = view.cluster.queue_orders[budget]
    own = [(shelf[budget], shape in deep) for shape, shelf in shelves.items() if budget in shelf]
    turns = _keys_of([lines for lines, _ in own])

    def heads(turn: UserKey) -> list[Job]:
        jobs: list[Job] = []
        for lines, is_deep in own:
            if turn in lines:
                jobs += _heads(lines[turn], is_deep, order)
        return sorted(jobs, key=_KEYS[order])[: tuning.JOBS_PER_USER] if len(jobs) > 1 else jobs

    if order is not QueueOrder.TURNS:
        yield from merge(*map(heads, turns), key=_KEYS[order])
        return
    heapify(keys := list(map(view.pool.ledger.user_order(view.now).__getitem__, turns)))
    while keys:
        yield from heads(heappop(keys)[1])


def _keys_of(mappings: Iterable[Mapping[K, object]]) -> set[K]:
    keys: set[K] = set()
    return keys.union(*mappings)


def _heads(line: UserQueue, is_deep: bool, order: QueueOrder) -> list[Job]:
    jobs, count = line.by_rank, tuning.JOBS_PER_QUEUE if is_deep else 1
    if jobs[0].request.priority != jobs[-1].request.priority and order is QueueOrder.AGE:
        heads = nsmallest(count, jobs, key=_KEYS[order])
    else:
        heads = jobs[:count]
    return [*heads, line.by_stay[0]] if is_deep and len(heads) < len(jobs) else heads


def _gangs_with_head_start(view: PoolSnapshot, budget: str, gangs: QueuesByShape) -> list[Job]:
    """Smaller jobs fit sooner, and would leave a gang's owner without a first result for days."""
    if view.cluster.queue_orders[budget] is not QueueOrder.TURNS:
        return []
    lines = (line for shelf in gangs.values() if budget in shelf for line in shelf[budget].values())
    firsts = [line.by_rank[0] for line in lines if _has_head_start(view, line.by_rank[0])]
    user_order = view.pool.ledger.user_order(view.now)
    return sorted(firsts, key=lambda job: (user_order[job.user_key], job.rank))


def _has_head_start(view: PoolSnapshot, gang: Job) -> bool:
    if gang.runs:
        return False
    turn = gang.user_key
    meter = view.pool.ledger.users.get(turn)
    if meter and meter.recent(view.now) > gang.parts * view.policy.scaled(tuning.HEAD_START_USE):
        return False
    for shelf in view.pool.budgeted.by_shape.values():
        line = shelf[gang.budget].get(turn) if gang.budget in shelf else None
        if line and line.by_rank[0].request.priority > gang.request.priority:
            return False
    return True
