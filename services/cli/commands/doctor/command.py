"""`tenure doctor`: runs the checks in order, and skips those that need one that failed."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Generator

from tenure.schemas.config.health import Health
from tenure.schemas.errors import TenureError
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.http.people import Role
from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.commands.doctor import cluster, host, storage
from tenure.services.cli.commands.doctor.findings import (
    DoctorFinding,
    Findings,
    Severity,
    fault,
    ok,
    warning,
)
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_json
from tenure.services.client.client import Client
from tenure.services.client.endpoint import EndpointFinder
from tenure.services.client.home import Home
from tenure.services.runtime.home_files import ROOT_AGENT_FOLDER
from tenure.services.runtime.storage import Storage


def configure_doctor(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host",
        action="store_true",
        help="check this machine as a host, even if no agent runs here yet",
    )
    add_storage_flags(parser)
    add_json(parser)


def run_doctor(args: Namespace) -> int:
    findings = list(_run_checks(args))
    if args.json:
        print_json(findings)
    else:
        rows = ((each.level, each.check, each.message) for each in findings)
        print_table(("STATE", "CHECK", "FINDING"), rows)
    return 1 if any(each.level is Severity.FAULT for each in findings) else 0


def _run_checks(args: Namespace) -> Findings:
    is_reached = yield from _check_api()
    set_up = (yield from _check_cluster()) if is_reached else None
    yield from _check_storage(storage_from(args), set_up)
    yield from _check_host(args, set_up)


def _check_api() -> Generator[DoctorFinding, None, bool]:
    """Return whether the API answered."""
    try:
        endpoint = EndpointFinder(None, None, None).endpoint()
        health, skew = cluster.read_health(endpoint)
        yield ok("address", f"the API answers at {endpoint.address}")
        if endpoint.address.secure:
            yield from cluster.check_certificate_expiry(endpoint)
    except (TenureError, OSError) as error:
        yield fault("address", str(error))
        return False
    yield from cluster.check_health(health, skew)
    return True


def _check_cluster() -> Generator[DoctorFinding, None, SetUp | None]:
    """Return the cluster's settings, if this token may read them."""
    with Client() as client:
        try:
            token = client.whoami()
            if token.role is Role.AGENT or token.job is not None:
                yield warning("token", "it is an agent's or a job's. Set TENURE_TOKEN to your own.")
                return None
            yield ok("token", f"{token.user}'s, as {token.role}")
            pools, budgets, set_up = client.pools(), client.budgets(), client.set_up()
            in_pools = (each for pool in pools for each in client.budgets(pool.name))
            with_share = {each.name for each in (*budgets, *in_pools) if each.share}
            yield from cluster.check_hosts(client.hosts(), any(pool.tiers for pool in pools))
        except TenureError as error:
            yield fault("token", str(error))
            return None
    yield from cluster.check_budgets(budgets, with_share)
    yield from cluster.check_people(set_up, budgets)
    return set_up


def _check_storage(cluster_storage: Storage, set_up: SetUp | None) -> Findings:
    home, min_free_mib = cluster_storage.home, (set_up or Health()).min_free_disk_mib
    if os.access(home.path, os.X_OK) and home.path.is_dir():
        yield from storage.check_files(home)
    states = (home.log_file, home.snapshots, home.path / "agents")
    if any(os.access(state, os.F_OK) for state in states):  # A login alone needs no space.
        yield from storage.check_disk(home.path, min_free_mib)
    if ROOT_AGENT_FOLDER.exists():
        yield from storage.check_disk(ROOT_AGENT_FOLDER, min_free_mib)
    kafka = list(storage.check_kafka(cluster_storage))
    yield from kafka
    if all(finding.level is Severity.OK for finding in kafka):
        yield from storage.check_journal(cluster_storage)
    yield from storage.check_database(cluster_storage)


def _check_host(args: Namespace, set_up: SetUp | None) -> Findings:
    agents = host.find_agents(Home.find(), args.host)
    if agents:
        yield from host.check_driver()
    for agent in agents:
        yield from host.check_locked_memory(agent)
        if set_up:
            yield from host.check_accounts(set_up, agent)
    if agents and set_up:
        yield from host.check_commands(set_up)
