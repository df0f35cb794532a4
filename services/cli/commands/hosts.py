"""`tenure hosts`: a row for each host, and the removal of those that are retired."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostState
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView, TierView
from tenure.schemas.times import parse_time_ahead
from tenure.schemas.units import SECOND, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import add_json, connect, duration, for_each
from tenure.services.cli.output.cluster import print_hosts
from tenure.services.cli.output.phrases import (
    format_deadline,
    format_elapsed,
    format_time,
    host_detail,
    span,
)
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json


def configure_hosts(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="only this pool's")
    add_json(parser)
    meaning = "take lost hosts out of the cluster"
    verbs = parser.add_subparsers(dest="verb")
    remove = verbs.add_parser("remove", help=meaning, description=meaning, allow_abbrev=False)
    remove.epilog = "A host whose agent starts again joins anew, unless its token is revoked."
    remove.add_argument("hosts", nargs="+", metavar="HOST")
    remove.add_argument("--reason", default="", metavar="TEXT", help="why, for the journal")
    add_json(remove)


def run_hosts(args: Namespace) -> int:
    if args.verb is None:
        _list_hosts(args)
        return 0
    remove = partial(connect().remove_host, reason=args.reason)
    return for_each(args.hosts, remove, lambda host: f"{host.name} is removed", args.json)


def _list_hosts(args: Namespace) -> None:
    hosts = [host for host in connect().hosts() if args.pool in (None, host.pool)]
    if args.json:
        print_json(hosts)
    elif hosts:
        print_hosts(hosts)
    elif args.pool is not None:
        note(f"pool {args.pool!r} has no host. `tenure pools` lists the pools.")
    else:
        note("no host has joined. Run `tenure agent` on one.")


# MERGED: `tenure pools`: what each pool has and holds, its tiers, and what they cost.

POOL_HEADINGS = "POOL", ">READY", ">GPUS HELD", ">CPUS HELD", ">RUNNING", ">QUEUED", "NOTES"
TIER_HEADINGS = "POOL", "TIER", ">HOSTS", ">MIN", ">MAX", ">PRICE", "NOTES"


def configure_pools(parser: ArgumentParser) -> None:
    add_json(parser)


def run_pools(args: Namespace) -> None:
    pools = connect().pools()
    if args.json:
        print_json(pools)
    elif not pools:
        note("no pool has a host or a tier. Run `tenure agent` on a host.")
    else:
        print_table(POOL_HEADINGS, map(_pool_row, pools))
        if tiers := [_tier_row(pool, tier) for pool in pools for tier in pool.tiers]:
            print()
            print_table(TIER_HEADINGS, tiers)


def _pool_row(pool: PoolView) -> tuple[object, ...]:
    return (
        pool.name,
        f"{pool.ready_hosts}/{pool.hosts}",
        f"{pool.gpus_held:g}/{pool.gpus}",
        f"{pool.cpus_held:.0f}/{pool.cpus}",
        pool.jobs_running,
        pool.jobs_queued,
        "; ".join(_pool_notes(pool)),
    )


def _pool_notes(pool: PoolView) -> Iterator[str]:
    if pool.by_request:
        yield "by request only"
    if pool.tiers:
        cap = "" if pool.spending_cap is None else f" of {pool.spending_cap:,.2f}"
        yield f"spent {pool.spent:,.2f}{cap} in {span(pool.spending_period)}"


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


# MERGED: `tenure drain`: takes hosts out of use, now or by a set time, and breaks no protection.


def configure_drain(parser: ArgumentParser) -> None:
    parser.epilog = "A TIME is 2026-03-01T14:30 (local), 14:30 (today), 2h (from now), or now."
    add, ends = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("hosts", nargs="+", metavar="HOST")
    add("--empty-by", metavar="TIME", help="plan maintenance: be useful until then")
    ends("--until", metavar="TIME", help="take runs again then (default: at `tenure undrain`)")
    ends("--for", dest="length", type=duration, metavar="D", help="or this long after --empty-by")
    add("--reason", default="", metavar="TEXT", help="what `tenure hosts` shows")
    add_json(parser)


def run_drain(args: Namespace) -> int:
    if (args.empty_by, args.until, args.length) == (None, None, None):
        drain = partial(connect().drain, reason=args.reason)
        return for_each(args.hosts, drain, _describe_draining, args.json)
    by, until = _maintenance_window(args)
    plan = partial(connect().plan_maintenance, empty_by=by, until=until, reason=args.reason)
    return for_each(args.hosts, plan, _describe_maintenance, args.json)


def _maintenance_window(args: Namespace) -> tuple[float, float | None]:
    """Read once, so that all the hosts get the same."""
    now = round(time.time() * SECOND)
    by = seconds(now if args.empty_by is None else parse_time_ahead(args.empty_by, now))
    until = None if args.length is None else by + args.length
    if args.until is not None:
        until = seconds(parse_time_ahead(args.until, now))
    if until is not None and until <= by:
        raise BadInput(
            f"the maintenance would start at {format_time(by)} and end at {format_time(until)}. "
            "Give a later --until, or its length with --for."
        )
    return by, until


def _describe_draining(host: HostView) -> str:
    if host.empty_by is None:
        return f"{host.name} is {host.state}"
    runs = plural(len(host.jobs), "run")
    return f"{host.name} is {host.state}: it has {runs}, and is empty by {format_deadline(host.empty_by)}"


def _describe_maintenance(host: HostView) -> str:
    start, end = host.maintenance_empty_by, host.maintenance_until
    words = f"{host.name} is {host.state}"
    if start is None:  # It is over already.
        return words
    if host.empty_by is not None and (host.jobs or host.state is HostState.READY):
        words += f", and is empty by {format_deadline(host.empty_by)}"
        if host.empty_by - start >= 1:
            late = format_elapsed(host.empty_by - start)
            words += f". That is {late} later than asked: runs keep their protection and grace"
    if end is None:
        return f"{words}. It is out until `tenure undrain {host.name}`."
    words += f". Its maintenance ends at {format_time(end)}"
    if host.jobs and (host.empty_by or start) >= end:
        words += ", so it may never be empty"
    return f"{words}."


# MERGED: `tenure undrain`: ends a drain or maintenance, and gives a broken host another chance.


def configure_undrain(parser: ArgumentParser) -> None:
    parser.add_argument("hosts", nargs="+", metavar="HOST")
    add_json(parser)


def run_undrain(args: Namespace) -> int:
    return for_each(args.hosts, connect().undrain, _describe_undrained, args.json)


def _describe_undrained(host: HostView) -> str:
    return ": ".join(filter(None, (f"{host.name} is {host.state}", host_detail(host))))


# MERGED: `tenure reclaim`: passes on a provider's notice that it takes hosts back.


def configure_reclaim(parser: ArgumentParser) -> None:
    parser.epilog = "Every run there is preempted at once, protected or not."
    parser.add_argument("hosts", nargs="+", metavar="HOST")
    parser.add_argument(
        "--notice",
        type=duration,
        required=True,
        metavar="D",
        help="how long until it is gone, such as 2m",
    )
    add_json(parser)


def run_reclaim(args: Namespace) -> int:
    return for_each(
        args.hosts, partial(connect().reclaim, notice=args.notice), _describe_reclaimed, args.json
    )


def _describe_reclaimed(notice: NoticeView) -> str:
    goes = "is gone" if notice.until is None else f"goes by {format_deadline(notice.until)}"
    return f"{notice.host} {goes}: {plural(len(notice.jobs), 'job')} had to leave it"
