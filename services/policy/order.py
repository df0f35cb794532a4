"""The order of the queue: budgets by standing, their users by turns, a user's jobs by rank."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter

from tenure.projections.folds.fair_share import Account
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.queue import Line, Queue
from tenure.services.policy import tuning
from tenure.services.policy.plan import Plan
from tenure.services.policy.view import View

Lines = dict[tuple[str, str], Line]


def best_first(plan: Plan, view: View, queue: Queue, wanted: Callable[[int], bool]) -> Iterator[Job]:
    """The jobs of the wanted widths, once each. Every decision moves standings, so it sorts anew."""
    seen: set[int] = set()
    while not plan.is_full():
        made = len(plan.decisions)
        widths = [lines for width, lines in queue.by_width.items() if wanted(width)]
        for job in in_order(view, widths, tuning.JOBS_PER_LINE) if widths else ():
            if job.id not in seen:
                seen.add(job.id)
                yield job
                if len(plan.decisions) > made:
                    break
        else:
            return


def in_order(view: View, widths: Collection[Lines], depth: int | None) -> Iterator[Job]:
    """The first jobs of each line, as things stand."""
    users: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for turn in set[tuple[str, str]]().union(*widths):
        users[turn[0]].append(turn)
    for budget in _by_standing(view, users):
        for turn in _by_turns(view, users[budget]):
            jobs = [job for lines in widths for job in lines.get(turn, [])[:depth]]
            yield from sorted(jobs, key=attrgetter("rank"))


def _by_standing(view: View, budgets: Collection[str]) -> Collection[str]:
    """Two budgets are compared where their paths part."""
    if len(budgets) == 1:
        return budgets
    paths = {name: view.pool.ledger.accounts[name].path[1:] for name in budgets}
    keys: dict[Account, tuple[float, str]] = {
        account: (view.standing(account), account.name) for account in set().union(*paths.values())
    }
    return sorted(budgets, key=lambda name: [keys[account] for account in paths[name]])


def _by_turns(view: View, turns: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if len(turns) == 1:
        return turns
    meters, now = view.pool.ledger.turns, view.now
    return sorted(turns, key=lambda turn: (meters[turn].blend(now) if turn in meters else 0, turn))
