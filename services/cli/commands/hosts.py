"""`tenure hosts`, `pools`, `drain`, `undrain` and `reclaim`: list hosts, and take them out."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.schemas.errors import BadInput
from tenure.schemas.host_choice import parse_host_choice, split_choice
from tenure.schemas.hosts import HostState
from tenure.schemas.http.hosts import HostView, NoticeView
from tenure.schemas.times import parse_time_ahead, wall_clock
from tenure.schemas.units import seconds
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import (
    actions_of,
    add_json,
    add_reason,
    connect,
    duration,
    for_each,
)
from tenure.services.cli.output.cluster import print_hosts, print_pools
from tenure.services.cli.output.phrases import (
    format_deadline,
    format_elapsed,
    format_time,
    host_detail,
)
from tenure.services.cli.output.terminal import print_result
from tenure.services.client import blocking
from tenure.services.client.calls.hosts import host_names
from tenure.services.client.client import Client

HOSTS_HELP = "a name, a list such as 'h-[1-3]', or a selector such as rack=r7"


def add_hosts(parser: ArgumentParser) -> None:
    parser.add_argument("hosts", nargs="*", metavar="HOST", help=HOSTS_HELP)
    _add_label(parser)


def _add_label(parser: ArgumentParser) -> None:
    meaning = "only the hosts with rack=r7, rack=r7|r8, rack!=r7 or ssd; may be repeated"
    parser.add_argument("--label", action="append", default=[], metavar="L", help=meaning)


def named_hosts(client: Client, args: Namespace) -> list[str]:
    """The names of the hosts that the arguments of `add_hosts` stand for."""
    return blocking.run(host_names(client, _choices(args)))


def _choices(args: Namespace) -> list[str]:
    labels = (each for label in args.label for each in split_choice(label) or [""])
    selectors = [label if "=" in label else f"{label}=*" for label in labels]
    for text in args.hosts:
        parse_host_choice(text)  # An empty variable in a script must not come to mean all hosts.
    return [",".join((text, *selectors)) for text in args.hosts or [""]]


def configure_hosts(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="only the hosts of this pool")
    meaning = f"only these: {HOSTS_HELP}"
    parser.add_argument(
        "--host", action="append", dest="hosts", default=[], metavar="HOST", help=meaning
    )
    _add_label(parser)
    add_json(parser)
    add_action = actions_of(parser, "remove", required=False)
    remove = add_action("remove", _remove_hosts, "remove lost hosts from the cluster")
    remove.epilog = "A host joins again if its agent restarts with a token that is still valid."
    add_hosts(remove)
    add_reason(remove)


def run_hosts(args: Namespace) -> None:
    which = _choices(args) if args.hosts or args.label else None
    hosts = [host for host in connect().hosts(which) if args.pool in (None, host.pool)]
    if_empty = "no host has joined. Run `tenure agent` on one."
    if which:
        if_empty = "no host matches. `tenure hosts` lists them all, with their labels."
    elif args.pool is not None:
        if_empty = f"pool {args.pool!r} has no host. `tenure pools` lists the pools."
    print_result(hosts, args.json, print_hosts, if_empty)


def _remove_hosts(args: Namespace) -> int:
    client = connect()
    remove = partial(client.remove_host, reason=args.reason)
    return for_each(
        named_hosts(client, args), remove, lambda host: f"{host.name} is removed", args.json
    )


def configure_pools(parser: ArgumentParser) -> None:
    add_json(parser)


def run_pools(args: Namespace) -> None:
    if_empty = "no pool has a host or a tier. Run `tenure agent` on a host."
    print_result(connect().pools(), args.json, print_pools, if_empty)


def configure_drain(parser: ArgumentParser) -> None:
    parser.epilog = "A TIME is 2026-03-01T14:30 (local), 14:30 (today), 2h (from now), or now."
    add, add_end = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_hosts(parser)
    add("--empty-by", metavar="TIME", help="when maintenance starts; they run jobs until then")
    add_end("--until", metavar="TIME", help="when they return (default: at `tenure undrain`)")
    add_end("--for", dest="length", type=duration, metavar="D", help="how long they stay out")
    add_reason(parser, "why, for `tenure hosts` to show")
    add_json(parser)


def run_drain(args: Namespace) -> int:
    client = connect()
    if (args.empty_by, args.until, args.length) == (None, None, None):
        drain = partial(client.drain, reason=args.reason)
        return for_each(named_hosts(client, args), drain, _describe_draining, args.json)
    empty_by, until = _maintenance_window(args)
    plan = partial(client.plan_maintenance, empty_by=empty_by, until=until, reason=args.reason)
    return for_each(named_hosts(client, args), plan, _describe_maintenance, args.json)


def _maintenance_window(args: Namespace) -> tuple[float, float | None]:
    """The clock is read once, so that every host gets the same window."""
    now = wall_clock()
    empty_by = seconds(now if args.empty_by is None else parse_time_ahead(args.empty_by, now))
    until = None if args.length is None else empty_by + args.length
    if args.until is not None:
        until = seconds(parse_time_ahead(args.until, now))
    if until is not None and until <= empty_by:
        raise BadInput(
            f"the maintenance would start at {format_time(empty_by)} and end at "
            f"{format_time(until)}. Give a later --until, or its length with --for."
        )
    return empty_by, until


def _describe_draining(host: HostView) -> str:
    if host.empty_by is None:
        return f"{host.name} is {host.state}"
    runs = plural(len(host.jobs), "run")
    deadline = format_deadline(host.empty_by)
    return f"{host.name} is {host.state}: it has {runs}, and is empty by {deadline}"


def _describe_maintenance(host: HostView) -> str:
    start, end = host.maintenance_empty_by, host.maintenance_until
    text = f"{host.name} is {host.state}"
    if start is None:  # The maintenance is already over.
        return text
    if host.empty_by is not None and (host.jobs or host.state is HostState.READY):
        text += f", and is empty by {format_deadline(host.empty_by)}"
        if host.empty_by - start >= 1:
            late = format_elapsed(host.empty_by - start)
            text += f". That is {late} later than asked: runs keep their protection and grace"
    if end is None:
        return f"{text}. It is out until `tenure undrain {host.name}`."
    text += f". Its maintenance ends at {format_time(end)}"
    if host.jobs and (host.empty_by or start) >= end:
        text += ", so it may never be empty"
    return f"{text}."


def configure_undrain(parser: ArgumentParser) -> None:
    add_hosts(parser)
    add_json(parser)


def run_undrain(args: Namespace) -> int:
    client = connect()
    return for_each(named_hosts(client, args), client.undrain, _describe_undrained, args.json)


def _describe_undrained(host: HostView) -> str:
    return ": ".join(filter(None, (f"{host.name} is {host.state}", host_detail(host))))


def configure_reclaim(parser: ArgumentParser) -> None:
    parser.epilog = "Every run on them is preempted at once, protected or not."
    add_hosts(parser)
    meaning = "how long until they are gone, such as 2m"
    parser.add_argument("--notice", type=duration, required=True, metavar="D", help=meaning)
    add_json(parser)


def run_reclaim(args: Namespace) -> int:
    client = connect()
    reclaim = partial(client.reclaim, notice=args.notice)
    return for_each(named_hosts(client, args), reclaim, _describe_reclaimed, args.json)


def _describe_reclaimed(notice: NoticeView) -> str:
    goes = "is gone" if notice.until is None else f"goes by {format_deadline(notice.until)}"
    return f"{notice.host} {goes}: {plural(len(notice.jobs), 'job')} had to leave it"
