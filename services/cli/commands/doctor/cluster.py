"""Checks that the cluster has hosts, budgets and people that can run jobs, as the API reports."""

from tenure.schemas.hosts import HostState
from tenure.schemas.http.budgets import BudgetView
from tenure.schemas.http.hosts import HostView
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.wording import plural
from tenure.services.cli.commands.doctor.findings import (
    Findings,
    fault,
    ok,
    or_else,
    some_names,
    warning,
)

_REMEDIES = {
    HostState.LOST: "Check that the agent runs there, and can reach the API.",
    HostState.BROKEN: "Fix what `tenure hosts` shows, then run `tenure undrain` on each.",
}


def check_hosts(hosts: list[HostView], can_grow: bool) -> Findings:
    ready = sum(host.state is HostState.READY for host in hosts)
    all_well = ok(
        "hosts", f"{ready:,} of {len(hosts):,} ready" if hosts else "none until a job needs one"
    )
    yield from or_else(_host_problems(hosts, bool(ready) or can_grow), all_well)
    if unconfined := [host.name for host in hosts if "cgroup" not in host.isolation]:
        yield warning(
            "cgroups",
            f"no cgroup confines runs on {some_names(unconfined)}, so a job can take more than it "
            "was given. On a shared host, run the agent as root under cgroup v2, or with --cgroup.",
        )


def check_budgets(budgets: list[BudgetView], with_share: set[str]) -> Findings:

    if shareless := [each.name for each in budgets if each.name not in with_share]:
        yield warning(
            "budgets",
            f"no share goes to {some_names(shareless)}, so jobs there get only what others leave. "
            "Give each, and its parents, a weight above 0.",
        )
    else:
        yield ok("budgets", f"{plural(len(budgets), 'budget')}, each with a share")


def check_people(set_up: SetUp, budgets: list[BudgetView]) -> Findings:
    known = {budget.name for budget in budgets}
    if without_budget := [
        p.name for p in set_up.people if known.isdisjoint((*p.budgets, *p.manages))
    ]:
        yield warning(
            "people",
            f"no budget accepts the jobs of {some_names(without_budget)}. "
            "Make them members of one: see `tenure people --help`.",
        )
    elif set_up.people:
        yield ok("people", f"{len(set_up.people):,}, each with a budget")


def _host_problems(hosts: list[HostView], can_run: bool) -> Findings:
    if not (hosts or can_run):
        yield fault(
            "hosts",
            "none has joined. For each, run `tenure token create --host NAME`, "
            "then `tenure agent` there.",
        )
    elif not can_run:
        yield fault("hosts", "none is ready, so no job can start. `tenure hosts` says why.")
    for state, remedy in _REMEDIES.items():
        if names := [host.name for host in hosts if host.state is state]:
            yield fault("hosts", f"{state}: {some_names(names)}. {remedy}")
    if failing := [h.name for h in hosts if h.condition != "well" and h.state not in _REMEDIES]:
        yield warning("hosts", f"checks fail on {some_names(failing)}. `tenure hosts` says which.")
