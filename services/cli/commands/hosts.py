"""`tenure hosts`: a row for each host."""

import re
from argparse import ArgumentParser, Namespace

from tenure.schemas.api import HostView
from tenure.schemas.hosts import HostState
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.phrases import deadline
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    add_json(parser)


def run(args: Namespace) -> None:
    hosts = connect().hosts()
    if args.json:
        print_json(hosts)
    elif hosts:
        print_hosts(hosts)
    else:
        note("no host has joined. Run `tenure agent` on one.")


def print_hosts(hosts: list[HostView]) -> None:
    headings = ("HOST", "STATE", ">GPUS", ">FREE", "MODEL", ">CPUS", ">JOBS", "REASON")
    print_table(headings, map(_row, sorted(hosts, key=_by_number)))


def _by_number(host: HostView) -> str:
    """So that h100-2 comes before h100-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), host.name)


def _row(host: HostView) -> tuple[object, ...]:
    size = host.gpus, host.free_gpus, host.gpu_model or None, host.cpus
    return host.name, host.state, *size, len(host.jobs), _reason(host)


def _reason(host: HostView) -> str:
    if host.state == HostState.READY:
        return ""
    if host.empty_by is None:
        return host.reason
    return f"{host.reason.rstrip('.')}; empty by {deadline(host.empty_by)}"
