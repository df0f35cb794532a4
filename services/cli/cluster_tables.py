"""The tables of budgets and of hosts, whether of now or of a time past."""

import re
from collections.abc import Iterator

from tenure.schemas.api import BudgetView, HostView
from tenure.schemas.config import ROOT, parent_of
from tenure.services.cli.phrases import host_situation
from tenure.services.cli.tables import print_table
from tenure.services.cli.terminal import note

BUDGET_HEADINGS = "BUDGET", ">SHARE", ">USED", ">DUE", ">STANDING", ">GPUS", ">RUNNING", ">QUEUED"
HOST_HEADINGS = "HOST", "STATE", ">GPUS", ">FREE", "MODEL", ">CPUS", ">JOBS", "REASON"
GPU_TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}


def print_budgets(budgets: list[BudgetView]) -> None:
    most = max((max(b.used_gpu_seconds, b.due_gpu_seconds) for b in budgets), default=0)
    unit = next((unit for unit, size in GPU_TIME_UNITS.items() if most >= size), "seconds")
    rows = (_budget_row(each, GPU_TIME_UNITS[unit]) for each in _tree(budgets, ROOT))
    print_table(BUDGET_HEADINGS, rows)
    note(f"USED and DUE are GPU-{unit} in the window. A lower standing goes first.")


def _tree(budgets: list[BudgetView], parent: str) -> Iterator[BudgetView]:
    for budget in budgets:
        if budget.name != ROOT and parent_of(budget.name) == parent:
            yield budget
            yield from _tree(budgets, budget.name)


def _budget_row(budget: BudgetView, unit: int) -> tuple[object, ...]:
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


def print_hosts(hosts: list[HostView]) -> None:
    print_table(HOST_HEADINGS, map(_host_row, sorted(hosts, key=_by_number)))


def _by_number(host: HostView) -> str:
    """So that h100-2 comes before h100-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), host.name)


def _host_row(host: HostView) -> tuple[object, ...]:
    size = host.gpus, host.free_gpus, host.gpu_model or None, host.cpus
    return host.name, host.state, *size, len(host.jobs), host_situation(host)
