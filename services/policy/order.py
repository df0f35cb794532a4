"""The order of the queue: budgets by standing, their users by turns, a user's jobs by rank."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from heapq import merge, nsmallest
from operator import attrgetter

from tenure.projections.folds.fair_share import NOTHING_DUE
from tenure.projections.folds.jobs import Job, Shape
from tenure.projections.folds.queue import Line, Lines, Queue, Turn
from tenure.schemas.config import ROOT, QueueOrder
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View

BudgetKey = list[tuple[float, str]]

Wanted = Callable[[Shape, Lines], bool]

_rank = attrgetter("rank")
_KEYS = {
    QueueOrder.TURNS: _rank,
    QueueOrder.PRIORITY: _rank,
    QueueOrder.AGE: attrgetter("queued_since", "id"),
    QueueOrder.SMALLEST: attrgetter("parts", "rank"),
}


def best_first(
    plan: Plan,
    view: View,
    queue: Queue,
    wanted: Wanted,
    all_firsts: bool = False,
) -> Iterator[Job]:
    """A few jobs from each line of the wanted shapes, or else its first. Each comes once.

    A decision moves standings, so it sorts anew.
    """
    seen: set[int] = set()
    while not plan.is_full():
        made = len(plan.decisions)
        deep = {shape: lines for shape, lines in queue.by_shape.items() if wanted(shape, lines)}
        shapes = queue.by_shape if all_firsts else deep
        for job in _in_order(view, shapes, deep) if shapes else ():
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if len(plan.decisions) > made:
                    break
        else:
            return


def first_of_each_line(view: View) -> Iterable[Job]:
    return {job.id: job for job in _in_order(view, view.pool.budgeted.by_shape, ())}.values()


def place_in_line(view: View, job: Job) -> int:
    """One more than the jobs ahead of it, as standings are now. The job need not be queued."""
    pool, own, turn_keys = view.pool, job.turn, view.pool.ledger.turn_keys(view.now)
    budgets = {name: _budget_key(view, name) for name in view.cluster.leaves}
    budgets[ROOT] = [(float("inf"), ROOT)]
    ours = budgets[own[0]], turn_keys[own]
    order, ahead = view.cluster.queue_orders[own[0]], 0
    for lines in (*pool.budgeted.by_shape.values(), *pool.unallocated.by_shape.values()):
        for turn, line in lines.items():
            if turn[0] == own[0] and order is not QueueOrder.TURNS:
                ahead += sum(_KEYS[order](other) < _KEYS[order](job) for other in line.by_rank)
            elif turn == own:
                ahead += bisect_left(line.by_rank, job.rank, key=_rank)
            elif (budgets[turn[0]], turn_keys[turn]) < ours:
                ahead += len(line.by_rank)
    return ahead + 1


def _in_order(view: View, shapes: dict[Shape, Lines], deep: Container[Shape]) -> Iterator[Job]:
    """A gang with a head start comes twice."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    for turn in set[Turn]().union(*shapes.values()):
        turns[turn[0]].append(turn)
    gangs, turn_keys = _gangs_with_head_start(view, shapes), view.pool.ledger.turn_keys(view.now)
    groups = [(budget, 0.0) for budget in turns] + [(budget, tuning.HEAD_START) for budget in gangs]
    if len(groups) > 1:
        groups.sort(key=lambda group: _budget_key(view, *group))

    def heads(turn: Turn, order: QueueOrder) -> list[Job]:
        jobs: list[Job] = []
        for shape, lines in shapes.items():
            if turn in lines:
                jobs += _heads(lines[turn], shape in deep, order)
        return sorted(jobs, key=_KEYS[order])[: tuning.JOBS_PER_TURN]

    for budget, head_start in groups:
        order = view.cluster.queue_orders[budget]
        if head_start:
            yield from sorted(gangs[budget], key=lambda job: (turn_keys[job.turn], job.rank))
        elif order is QueueOrder.TURNS:
            for turn in sorted(turns[budget], key=turn_keys.__getitem__):
                yield from heads(turn, order)
        else:
            yield from merge(*(heads(turn, order) for turn in turns[budget]), key=_KEYS[order])


def _heads(line: Line, is_deep: bool, order: QueueOrder) -> list[Job]:
    jobs, count = line.by_rank, tuning.JOBS_PER_LINE if is_deep else 1
    if jobs[0].request.priority != jobs[-1].request.priority and order is QueueOrder.AGE:
        heads = nsmallest(count, jobs, key=_KEYS[order])
    else:
        heads = jobs[:count]
    return [*heads, line.by_stay[0]] if is_deep and len(heads) < len(jobs) else heads


def _budget_key(view: View, budget: str, head_start: float = 0.0) -> BudgetKey:
    """Budgets under their share go first. The others are compared where their paths part."""
    path = view.pool.ledger.accounts[budget].path[1:]
    key = [(view.standing(account) - head_start, account.name) for account in path]
    return [(min(key[-1][0], 1.0) if path[-1].due.rate else NOTHING_DUE, ROOT), *key]


def _gangs_with_head_start(view: View, shapes: dict[Shape, Lines]) -> dict[str, list[Job]]:
    """Smaller jobs fit sooner, and would leave a gang's owner without a first result for days."""
    gangs: dict[str, list[Job]] = defaultdict(list)
    for shape, lines in shapes.items():
        if is_gang(view.pool, shape):
            for gang in (line.by_rank[0] for line in lines.values()):
                if _has_head_start(view, gang):
                    gangs[gang.budget].append(gang)
    return gangs


def _has_head_start(view: View, gang: Job) -> bool:
    if gang.runs or not gang.min_runtime:
        return False
    if view.cluster.queue_orders[gang.budget] is not QueueOrder.TURNS:
        return False
    meter = view.pool.ledger.turns.get(gang.turn)
    if meter and meter.recent(view.now) > gang.parts * view.policy.scaled(tuning.HEAD_START_USE):
        return False
    own_lines = (lines.get(gang.turn) for lines in view.pool.budgeted.by_shape.values())
    firsts = (line.by_rank[0] for line in own_lines if line)
    return all(job.request.priority <= gang.request.priority for job in firsts)
