"""The order of the queue: budgets by standing, their users by turns, a user's jobs by rank."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from operator import attrgetter

from tenure.projections.folds.fair_share import NOTHING_DUE
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.queue import Line, Lines, Queue, Turn
from tenure.schemas.config import ROOT
from tenure.services.policy import shapes, tuning
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View

BudgetKey = list[tuple[float, str]]

_rank = attrgetter("rank")


def best_first(
    plan: Plan,
    view: View,
    queue: Queue,
    wanted: Callable[[int, Lines], bool],
    all_firsts: bool = False,
) -> Iterator[Job]:
    """A few jobs from each line of the wanted widths, or else its first. Each comes once.

    A decision moves standings, so it sorts anew.
    """
    seen: set[int] = set()
    while not plan.is_full():
        made = len(plan.decisions)
        deep = {width: lines for width, lines in queue.by_width.items() if wanted(width, lines)}
        widths = queue.by_width if all_firsts else deep
        for job in _in_order(view, widths, deep) if widths else ():
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if len(plan.decisions) > made:
                    break
        else:
            return


def place_in_line(view: View, job: Job) -> int:
    """One more than the jobs ahead of it, as standings are now. The job need not be queued."""
    pool, own = view.pool, job.turn
    budgets = {name: _budget_key(view, name) for name in view.cluster.leaves}
    budgets[ROOT] = [(float("inf"), ROOT)]
    ours = budgets[own[0]], _turn_key(view, own)
    ahead = 0
    for lines in (*pool.budgeted.by_width.values(), *pool.unallocated.by_width.values()):
        for turn, line in lines.items():
            if turn == own:
                ahead += bisect_left(line.by_rank, job.rank, key=_rank)
            elif (budgets[turn[0]], _turn_key(view, turn)) < ours:
                ahead += len(line.by_rank)
    return ahead + 1


def _in_order(view: View, widths: dict[int, Lines], deep: Container[int]) -> Iterator[Job]:
    """A gang with a head start comes twice."""
    turns: dict[str, list[Turn]] = defaultdict(list)
    for turn in set[Turn]().union(*widths.values()):
        turns[turn[0]].append(turn)
    gangs = _gangs_with_head_start(view, widths)
    groups = [(budget, 0.0) for budget in turns] + [(budget, tuning.HEAD_START) for budget in gangs]
    if len(groups) > 1:
        groups.sort(key=lambda group: _budget_key(view, *group))
    for budget, head_start in groups:
        if head_start:
            yield from sorted(gangs[budget], key=lambda job: (_turn_key(view, job.turn), job.rank))
            continue
        for turn in sorted(turns[budget], key=lambda turn: _turn_key(view, turn)):
            lines = (lines[turn] for lines in widths.values() if turn in lines)
            yield from sorted((job for line in lines for job in _heads(line, deep)), key=_rank)


def _heads(line: Line, deep: Container[int]) -> list[Job]:
    if line.by_rank[0].width not in deep:
        return line.by_rank[:1]
    heads = line.by_rank[: tuning.JOBS_PER_LINE]
    return heads if len(heads) == len(line.by_rank) else [*heads, line.by_stay[0]]


def _budget_key(view: View, budget: str, head_start: float = 0.0) -> BudgetKey:
    """Budgets under their share go first. The others are compared where their paths part."""
    path = view.pool.ledger.accounts[budget].path[1:]
    key = [(view.standing(account) - head_start, account.name) for account in path]
    return [(min(key[-1][0], 1.0) if path[-1].due.rate else NOTHING_DUE, ROOT), *key]


def _turn_key(view: View, turn: Turn) -> tuple[int, Turn]:
    return view.use_of(turn), turn


def _gangs_with_head_start(view: View, widths: dict[int, Lines]) -> dict[str, list[Job]]:
    """Smaller jobs fit sooner, and would leave a gang's owner without a first result for days."""
    gangs: dict[str, list[Job]] = defaultdict(list)
    for width, lines in widths.items():
        if shapes.is_gang(view.pool, width):
            for gang in (line.by_rank[0] for line in lines.values()):
                if _has_head_start(view, gang):
                    gangs[gang.budget].append(gang)
    return gangs


def _has_head_start(view: View, gang: Job) -> bool:
    if gang.runs or not gang.min_runtime:
        return False
    meter = view.pool.ledger.turns.get(gang.turn)
    if meter and meter.recent(view.now) > gang.width * view.policy.scaled(tuning.HEAD_START_USE):
        return False
    own_lines = (lines.get(gang.turn) for lines in view.pool.budgeted.by_width.values())
    firsts = (line.by_rank[0] for line in own_lines if line)
    return all(job.request.priority <= gang.request.priority for job in firsts)
