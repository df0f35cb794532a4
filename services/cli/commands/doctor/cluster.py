"""Can the cluster's people run jobs? It is judged from what the API says, on any machine."""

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

_TROUBLES = {
    HostState.LOST: "See that the agent runs there, and can reach the API.",
    HostState.BROKEN: "Mend what `tenure hosts` names, then `tenure undrain` each.",
}


def check_hosts(hosts: list[HostView], can_grow: bool) -> Findings:
    ready = sum(host.state is HostState.READY for host in hosts)
    well = ok("hosts", f"{ready:,} of {len(hosts):,} ready" if hosts else "none until jobs come")
    yield from or_else(_host_troubles(hosts, bool(ready) or can_grow), well)
    if loose := [host.name for host in hosts if "cgroup" not in host.isolation]:
        yield warning(
            "cgroups",
            f"no cgroup holds runs on {some_names(loose)}, so a job can take more than it was given. "
            "On a shared host, run the agent as root under cgroup v2, or give it --cgroup.",
        )


def check_budgets(budgets: list[BudgetView], with_share: set[str]) -> Findings:

    if idle := [each.name for each in budgets if each.name not in with_share]:
        yield warning(
            "budgets",
            f"no share goes to {some_names(idle)}, so jobs there get only what others leave. "
            "Give each, and its parents, a weight above 0.",
        )
    else:
        yield ok("budgets", f"{plural(len(budgets), 'budget')}, each with a share")


def check_people(set_up: SetUp, budgets: list[BudgetView]) -> Findings:
    known = {budget.name for budget in budgets}
    if stranded := [p.name for p in set_up.people if known.isdisjoint((*p.budgets, *p.manages))]:
        yield warning(
            "people",
            f"no budget takes the jobs of {some_names(stranded)}. "
            "Make them members of one: see `tenure people --help`.",
        )
    elif set_up.people:
        yield ok("people", f"{len(set_up.people):,}, each with a budget")


def _host_troubles(hosts: list[HostView], can_run: bool) -> Findings:
    if not (hosts or can_run):
        yield fault(
            "hosts",
            "none has joined. For each, run `tenure token create --host NAME`, "
            "then `tenure agent` there.",
        )
    elif not can_run:
        yield fault("hosts", "none is ready, so no job can start. `tenure hosts` says why.")
    for state, remedy in _TROUBLES.items():
        if names := [host.name for host in hosts if host.state is state]:
            yield fault("hosts", f"{state}: {some_names(names)}. {remedy}")
    if sick := [h.name for h in hosts if h.condition != "well" and h.state not in _TROUBLES]:
        yield warning("hosts", f"checks fail on {some_names(sick)}. `tenure hosts` says which.")
