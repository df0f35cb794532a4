"""Starts every service in one process, in the order in which each needs the others."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from tenure.projections.replica import Replica
from tenure.schemas.config import Config
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import plural
from tenure.services.agent.agent import run_agents
from tenure.services.api.server import ApiServer
from tenure.services.cli import backends
from tenure.services.cli.private_files import make_private_folder
from tenure.services.cli.startup.admin_token import account, admin_token
from tenure.services.cli.startup.configuring import apply_config
from tenure.services.cli.startup.foreground import keep_running, say
from tenure.services.cli.startup.listening import Listener, leave_address
from tenure.services.cli.startup.own_hosts import let_go_of_former_hosts
from tenure.services.cli.startup.processing import processor_for
from tenure.services.cli.startup.same_cluster import check_database, check_log
from tenure.services.client.home import Home
from tenure.services.decision.service import DecisionService
from tenure.streams.log import Log

logger = logging.getLogger(__name__)

ELECTION_SECONDS = 20  # Kafka takes about 6 to give up on a leader that was killed.


async def run_all(
    args: Namespace,
    home: Home,
    listener: Listener,
    config: Config | None,
    hosts: Sequence[HostSpec] | None,
) -> None:
    chosen = backends.chosen(args, home)
    async with backends.opened(args, create=True) as (log, database):
        await check_log(home, chosen, log)
        await check_database(home, chosen, database)
        token = await admin_token(home, database)
        async with asyncio.TaskGroup() as services:
            await _start_deciding(services, log, home, has_rivals=bool(chosen.kafka))

            # Before the API opens: no job may meet the old budgets, or a host that is gone.
            replica = await Replica.restore(log, home.snapshots)
            await apply_config(log, replica, config, args.config)
            await let_go_of_former_hosts(log, replica.cluster, home, hosts)
            backends.remember(home, replace(chosen, cluster=replica.head.origin))
            del replica  # It is as large as the cluster, and this frame lasts for ever.

            processor = processor_for(chosen, log, database, home.snapshots)
            api = ApiServer(log, database, listener.socket, listener.tls, home.snapshots)
            services.create_task(keep_running("processor", processor.run))
            services.create_task(keep_running("API", api.run))
            await api.ready.wait()
            leave_address(listener, home)

            if hosts != ():
                agents_log = log if chosen.kafka else None
                await _start_agents(services, hosts, home, listener, token, agents_log)
            _announce(home, listener, hosts)


async def _start_deciding(
    services: asyncio.TaskGroup, log: Log, home: Home, has_rivals: bool
) -> None:
    if not has_rivals:
        async with (
            log.lead()
        ):  # A write: the service would wait out a full disk, and never be ready.
            pass
    decider = DecisionService(log, home.snapshots)
    services.create_task(keep_running("decision service", decider.run))
    with suppress(TimeoutError):
        await asyncio.wait_for(decider.leading.wait(), ELECTION_SECONDS if has_rivals else None)
    if not decider.leading.is_set():
        logger.info("another decision service seems to lead, so this one follows")


async def _start_agents(
    services: asyncio.TaskGroup,
    hosts: Sequence[HostSpec] | None,
    home: Home,
    listener: Listener,
    token: str,
    log: Log | None,
) -> None:
    folder, joined = home.path / "agent", asyncio.Event()
    make_private_folder(folder)
    agents = partial(
        run_agents,
        hosts,
        url=listener.url,
        token=token,
        folder=folder,
        ca_file=listener.ca_file,
        log=log,
        joined=joined,
    )
    services.create_task(keep_running("agent", agents))
    await joined.wait()


def _announce(home: Home, listener: Listener, hosts: Sequence[HostSpec] | None) -> None:
    if hosts == ():
        where = "no host of its own"
        advice = "For each host, run `tenure token create --host NAME`, then `tenure agent`."
    else:
        where = plural(len(hosts), "pretend host") if hosts else "this machine as its host"
        advice = f"Jobs here run as the account {account()}, whoever submits them."
    say(f"ready at {listener.url} with {where}, and its data in {home.path}\n{advice}")
