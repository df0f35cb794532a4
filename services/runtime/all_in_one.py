"""Starts every service in one process, in the order in which each needs the others."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from tenure.projections.sql.position import check_not_ahead, read_position
from tenure.schemas.config.cluster import Config
from tenure.schemas.hosts import HostSpec
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import run_agents
from tenure.services.api.server import ApiServer
from tenure.services.cli.commands.runtime_flags import account_mode
from tenure.services.client.home import Home
from tenure.services.decision.service import DecisionService
from tenure.services.provider.providers import Providers
from tenure.services.runtime import storage
from tenure.services.runtime.bootstrap import admin_token, seed_config
from tenure.services.runtime.home_files import make_private_folder
from tenure.services.runtime.listener import Listener, save_address
from tenure.services.runtime.local_agent import InProcessLink, LocalAccounts, drop_former_hosts
from tenure.services.runtime.process import StartService, service_group
from tenure.services.runtime.processor import RestartingProcessor
from tenure.services.runtime.standalone import api_address
from tenure.services.runtime.start_checks import (
    check_config,
    check_database,
    check_log,
    refuse_newer_hosts,
    trim_store_to_journal,
)
from tenure.streams.log import Log

logger = logging.getLogger(__name__)

ELECTION_SECONDS = 20  # Kafka takes about 6 to give up on a leader that was killed.


@asynccontextmanager
async def all_services(
    args: Namespace,
    home: Home,
    listener: Listener,
    config: Config | None,
    hosts: Sequence[HostSpec] | None,
) -> AsyncIterator[str]:
    """Jobs can run inside the block, which gets the administrator's token."""
    chosen = storage.chosen(args, home)
    refuse_newer_hosts(home)
    async with storage.opened(args, create=True) as (log, database):
        await check_log(home, chosen, log)
        if await check_database(home, chosen, log, database):
            await check_config(home, chosen, log, config)
        position = await read_position(database)  # first, so that it is not ahead by chance
        replica = await trim_store_to_journal(home, log, database)
        check_not_ahead(database, position, replica.head.step)
        token = await admin_token(home, database)
        own_api = partial(api_address, listener.url, listener.ca_file)
        accounts = account_mode(args)
        providers = Providers(
            home.local_hosts,
            lambda: nullcontext(database),
            own_api,
            accounts,
            is_pretend=args.pretend,
        )
        async with service_group() as start:
            await _start_deciding(start, log, home, providers, has_rivals=bool(chosen.kafka))

            # Before the API opens: no job may meet the old budgets, or a host that is gone.
            await seed_config(log, replica, config, args.config)
            await drop_former_hosts(log, replica, home, hosts)
            storage.save_backends(home, replace(chosen, cluster=replica.head.origin))
            del replica  # It is as large as the cluster, and this frame lasts.

            processor = RestartingProcessor(chosen, log, database, home.snapshots)
            api = ApiServer(
                log,
                database,
                listener.socket,
                listener.tls,
                home.snapshots,
                lambda: processor.fault,
            )
            start("processor", processor.run)
            start("API", api.run)
            await api.ready.wait()
            api.backend.require_account = LocalAccounts(accounts, hosts, args.pretend).require
            save_address(listener, home)

            if hosts != ():
                await _start_agents(start, hosts, home, listener, token, api, accounts)
            yield token


async def _start_deciding(
    start: StartService, log: Log, home: Home, providers: Providers, has_rivals: bool
) -> None:
    if not has_rivals:
        # A trial write: the service would wait out a full disk, and never be ready.
        async with log.lead():
            pass
    decider = DecisionService(log, home.snapshots, provider=providers)
    start("decision service", decider.run)
    with suppress(TimeoutError):
        await asyncio.wait_for(decider.leading.wait(), ELECTION_SECONDS if has_rivals else None)
    if not decider.leading.is_set():
        logger.info("another decision service seems to lead, so this one follows")


async def _start_agents(
    start: StartService,
    hosts: Sequence[HostSpec] | None,
    home: Home,
    listener: Listener,
    token: str,
    api: ApiServer,
    accounts: AccountMode,
) -> None:
    folder, joined = home.agent_state, asyncio.Event()
    make_private_folder(folder)
    agents = partial(
        run_agents,
        hosts,
        url=listener.url,
        token=token,
        folder=folder,
        ca_file=listener.ca_file,
        joined=joined,
        accounts=accounts,
        connect=partial(InProcessLink, api.backend),
    )
    start("agent", agents)
    await joined.wait()
