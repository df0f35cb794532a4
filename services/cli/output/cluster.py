"""The tables of budgets, hosts and pools, and the warning that some jobs are starved."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from tenure.schemas.config.cluster import ROOT, QueueOrder, parent_of
from tenure.schemas.errors import TenureError
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.budgets import BudgetView, CapsView
from tenure.schemas.http.hosts import HostView, PoolView, TierView
from tenure.schemas.units import format_price, format_seconds, format_size
from tenure.schemas.wording import first_few, natural_key
from tenure.services.cli.output.phrases import (
    format_deadline,
    format_elapsed,
    format_time,
    host_detail,
)
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import Client

TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}

Row = dict[str, object]  # cells by heading


def warn_of_starvation(client: Client) -> None:
    sys.stdout.flush()
    with suppress(TenureError):  # A missing warning must not fail the listing before it.
        if starved := client.starvation():
            others = ", ".join(f"{each.by} {each.name}" for each in starved[1:])
            also = f" Also starved: {others}." if others else ""
            note(f"warning: {starved[0].sentence}{also} `tenure why ID` says why a job waits.")


def print_budgets(budgets: list[BudgetView]) -> None:
    largest = max((max(b.used_gpu_seconds, b.due_gpu_seconds) for b in budgets), default=0)
    time = next((time for time, size in TIME_UNITS.items() if largest >= size), "seconds")
    rows = [_budget_row(each, TIME_UNITS[time]) for each in _in_tree_order(budgets, ROOT)]
    _print_rows(rows, optional={">STRANDED", "ORDER", "CAPS", "ABOUT"})
    unit = budgets[0].unit.upper()
    note(f"USED and DUE are {unit}-{time} in the window. A lower standing goes first.")


def _in_tree_order(budgets: list[BudgetView], parent: str) -> Iterator[BudgetView]:
    for budget in budgets:
        if budget.name != ROOT and parent_of(budget.name) == parent:
            yield budget
            yield from _in_tree_order(budgets, budget.name)


def _budget_row(budget: BudgetView, time_unit: int) -> Row:
    *ancestors, name = budget.name.split("/")
    stranded = budget.stranded_gpu_seconds / time_unit
    return {
        "BUDGET": "  " * len(ancestors) + name,
        ">SHARE": f"{budget.share:.1%}",
        ">USED": f"{budget.used_gpu_seconds / time_unit:,.1f}",
        ">STRANDED": f"{stranded:,.1f}" if stranded >= 0.05 else None,
        ">DUE": f"{budget.due_gpu_seconds / time_unit:,.1f}",
        ">STANDING": None if budget.standing is None else f"{budget.standing:.2f}",
        f">{budget.unit.upper()}S": f"{budget.gpus_held:g}",
        ">RUNNING": budget.jobs_running,
        ">QUEUED": budget.jobs_queued,
        ">WEIGHT": f"{budget.weight:g}",
        "ORDER": None if budget.order is QueueOrder.TURNS else budget.order,
        "CAPS": ", ".join(_describe_caps(budget.caps)) if budget.caps else None,
        "ABOUT": "; ".join(_remarks(budget)) or None,
    }


def _remarks(budget: BudgetView) -> Iterator[str]:
    if budget.closed:
        yield "closed"
    if budget.weight_until is not None:
        yield f"weight {budget.lasting_weight:g} again at {format_time(budget.weight_until)}"
    if budget.purpose:
        yield budget.purpose


def _describe_caps(caps: CapsView) -> Iterator[str]:
    if caps.max_gpus is not None:
        yield f"{caps.gpus:,g}/{caps.max_gpus:,} GPUs"
    if caps.max_queued is not None:
        yield f"{caps.queued:,}/{caps.max_queued:,} queued"
    if caps.max_gpu_hours is not None:
        period = format_seconds(caps.period)
        yield f"{caps.gpu_hours:,.1f}/{caps.max_gpu_hours:,} GPU-hours in {period}"


def print_hosts(hosts: list[HostView]) -> None:
    rows = [_host_row(host) for host in sorted(hosts, key=lambda host: natural_key(host.name))]
    if all(host.pool == DEFAULT_POOL for host in hosts):
        rows = [row | {"POOL": None} for row in rows]
    optional = {"POOL", "SHARED", ">MEMORY", "DEVICES", "LABELS", "ISOLATION", "SUSPENDS", ">HEARD"}
    _print_rows(rows, optional)
    sys.stdout.flush()
    for problem in suspend_problems(hosts):
        note(problem)


def suspend_problems(hosts: list[HostView]) -> Iterator[str]:
    """A sentence for each reason why some hosts cannot suspend runs."""
    names = defaultdict(list)
    for host in sorted(hosts, key=lambda host: natural_key(host.name)):
        if host.suspend_fault or not host.suspend_kind:
            what = "run with GPUs" if host.suspend_kind else "run"
            names[what, host.suspend_fault or "the agent is too old"].append(host.name)
    for (what, fault), group in names.items():
        yield f"no {what} can be suspended on {first_few(group)}: {fault.rstrip('.')}."


def _host_row(host: HostView) -> Row:
    return {
        "HOST": host.name,
        "STATE": host.state,
        "POOL": host.pool,
        ">GPUS": host.gpus,
        ">FREE": host.free_gpus,
        "SHARED": ",".join(f"{gpu}:{part:.0%}" for gpu, part in host.shared_gpus.items()) or None,
        "MODEL": host.gpu_model or None,
        ">CPUS": host.cpus,
        ">MEMORY": format_size(host.memory_mib) if host.memory_mib else None,
        "DEVICES": _describe_devices(host) or None,
        "LABELS": ",".join(host.labels) or None,
        "ISOLATION": host.isolation or None,
        "SUSPENDS": _describe_suspending(host),
        ">JOBS": len(host.jobs),
        ">HEARD": host.last_heard and f"{format_elapsed(time.time() - host.last_heard)} ago",
        "REASON": host_detail(host),
    }


def _describe_suspending(host: HostView) -> str | None:
    """Hosts that show the same word can restore each other's runs."""
    if not host.suspend_kind:
        return None
    return f"{'without GPUs' if host.suspend_fault else 'yes'} ({host.suspend_kind[:4]})"


def _describe_devices(host: HostView) -> str:
    """`fpga:1/2` means that one of two is in use."""
    held = Counter(host.devices[index].name for index in host.devices_held)
    counts = Counter(device.name for device in host.devices)
    return ",".join(f"{name}:{held[name]}/{count}" for name, count in counts.items())


def _print_rows(rows: list[Row], optional: set[str]) -> None:
    """An optional column is left out if it is empty."""
    headings = [h for h in rows[0] if h not in optional or any(row[h] for row in rows)]
    print_table(headings, ([row[heading] for heading in headings] for row in rows))


def print_pools(pools: list[PoolView]) -> None:
    headings = "POOL", ">READY", ">GPUS HELD", ">CPUS HELD", ">RUNNING", ">QUEUED"
    print_table((*headings, ">MAX MIN RUNTIME", ">GRACE", "NOTES"), map(_pool_row, pools))
    if tiers := [_tier_row(pool, tier) for pool in pools for tier in pool.tiers]:
        print()
        print_table(("POOL", "TIER", ">HOSTS", ">MIN", ">MAX", ">PRICE", "NOTES"), tiers)


def _pool_row(pool: PoolView) -> tuple[object, ...]:
    ready = f"{pool.ready_hosts}/{pool.hosts}"
    held = f"{pool.gpus_held:g}/{pool.gpus}", f"{pool.cpus_held:.0f}/{pool.cpus}"
    notes = "; ".join(_pool_notes(pool))
    caps = format_seconds(pool.max_min_runtime), format_seconds(pool.grace)
    return pool.name, ready, *held, pool.jobs_running, pool.jobs_queued, *caps, notes


def _pool_notes(pool: PoolView) -> Iterator[str]:
    if pool.by_request:
        yield "by request only"
    for unit, price in (("GPU", pool.gpu_hour_price), ("CPU", pool.cpu_hour_price)):
        if price:
            yield f"{format_price(price)} a {unit}-hour"
    if pool.tiers:
        cap = "" if pool.spending_cap is None else f" of {pool.spending_cap:,.2f}"
        yield f"spent {pool.spent:,.2f}{cap} in {format_seconds(pool.spending_period)}"


def _tier_row(pool: PoolView, tier: TierView) -> tuple[object, ...]:
    sizes = len(tier.hosts), tier.min_hosts, tier.max_hosts
    return pool.name, tier.name, *sizes, f"{tier.price:,.2f}", "; ".join(_tier_notes(tier))


def _tier_notes(tier: TierView) -> Iterator[str]:
    if tier.hosts:
        yield first_few(tier.hosts)
    if tier.coming:
        yield f"waiting for {first_few(tier.coming)}"
    if tier.being_given_back:
        yield f"giving back {first_few(tier.being_given_back)}"
    if tier.paused_until is not None:
        yield f"paused until {format_deadline(tier.paused_until)}: {tier.pause_reason}"
