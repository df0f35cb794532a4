"""`tenure drain`: takes hosts out of use, now or by a set time, and breaks no protection."""

import time
from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.schemas.cluster_views import HostView
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostState
from tenure.schemas.times import parse_time_ahead
from tenure.schemas.units import SECOND, plural, seconds
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect, duration
from tenure.services.cli.phrases import clock, deadline, elapsed


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "A TIME is 2026-03-01T14:30 (local), 14:30 (today), 2h (from now), or now."
    add, ends = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("hosts", nargs="+", metavar="HOST")
    add("--empty-by", metavar="TIME", help="plan maintenance: be useful until then")
    ends("--until", metavar="TIME", help="take runs again then (default: at `tenure undrain`)")
    ends("--for", dest="length", type=duration, metavar="D", help="or this long after --empty-by")
    add("--reason", default="", metavar="TEXT", help="what `tenure hosts` shows")
    add_json(parser)


def run(args: Namespace) -> int:
    if (args.empty_by, args.until, args.length) == (None, None, None):
        drain = partial(connect().drain, reason=args.reason)
        return for_each(args.hosts, drain, _draining, args.json)
    by, until = _window(args)
    plan = partial(connect().plan_maintenance, empty_by=by, until=until, reason=args.reason)
    return for_each(args.hosts, plan, _planned, args.json)


def _window(args: Namespace) -> tuple[float, float | None]:
    """Read once, so that all the hosts get the same."""
    now = round(time.time() * SECOND)
    by = seconds(now if args.empty_by is None else parse_time_ahead(args.empty_by, now))
    until = None if args.length is None else by + args.length
    if args.until is not None:
        until = seconds(parse_time_ahead(args.until, now))
    if until is not None and until <= by:
        raise BadInput(
            f"the maintenance would start at {clock(by)} and end at {clock(until)}. "
            "Give a later --until, or its length with --for."
        )
    return by, until


def _draining(host: HostView) -> str:
    if host.empty_by is None:
        return f"{host.name} is {host.state}"
    runs = plural(len(host.jobs), "run")
    return f"{host.name} is {host.state}: it has {runs}, and is empty by {deadline(host.empty_by)}"


def _planned(host: HostView) -> str:
    start, end = host.maintenance_empty_by, host.maintenance_until
    words = f"{host.name} is {host.state}"
    if start is None:  # It is over already.
        return words
    if host.empty_by is not None and (host.jobs or host.state is HostState.READY):
        words += f", and is empty by {deadline(host.empty_by)}"
        if host.empty_by - start >= 1:
            late = elapsed(host.empty_by - start)
            words += f". That is {late} later than asked: runs keep their protection and grace"
    if end is None:
        return f"{words}. It is out until `tenure undrain {host.name}`."
    words += f". Its maintenance ends at {clock(end)}"
    if host.jobs and (host.empty_by or start) >= end:
        words += ", so it may never be empty"
    return f"{words}."
