"""`tenure budgets`: the tree, with what each budget used and was due in the window."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tenure.schemas.api import BudgetView
from tenure.schemas.config import ROOT, parent_of
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note

HEADINGS = ("BUDGET", ">SHARE", ">USED", ">DUE", ">STANDING", ">GPUS", ">RUNNING", ">QUEUED")
GPU_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}


def configure(parser: ArgumentParser) -> None:
    add_json(parser)


def run(args: Namespace) -> None:
    budgets = connect().budgets()
    if args.json:
        print_json(budgets)
    else:
        print_budgets(budgets)


def print_budgets(budgets: list[BudgetView]) -> None:
    most = max((max(b.used_gpu_seconds, b.due_gpu_seconds) for b in budgets), default=0)
    unit = next((unit for unit, size in GPU_TIME_UNITS.items() if most >= size), "seconds")
    print_table(HEADINGS, (_row(each, GPU_TIME_UNITS[unit]) for each in _tree(budgets, ROOT)))
    note(f"USED and DUE are GPU-{unit} in the window. A lower standing goes first.")


def _tree(budgets: list[BudgetView], parent: str) -> Iterator[BudgetView]:
    for budget in budgets:
        if budget.name != ROOT and parent_of(budget.name) == parent:
            yield budget
            yield from _tree(budgets, budget.name)


def _row(budget: BudgetView, unit: int) -> tuple[object, ...]:
    *ancestors, name = budget.name.split("/")
    return (
        "  " * len(ancestors) + name,
        f"{budget.share:.1%}",
        f"{budget.used_gpu_seconds / unit:,.1f}",
        f"{budget.due_gpu_seconds / unit:,.1f}",
        None if budget.standing is None else f"{budget.standing:.2f}",
        budget.gpus_held,
        budget.jobs_running,
        budget.jobs_queued,
    )
