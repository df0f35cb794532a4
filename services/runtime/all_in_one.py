"""Starts every service of a cluster in one process, for `tenure up` and `tenure demo`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tenure.projections.sql.position import check_not_ahead, read_position
from tenure.schemas.config.cluster import Config
from tenure.schemas.hosts import HostSpec
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import run_agents
from tenure.services.api.server import ApiServer
from tenure.services.decision.service import DecisionService
from tenure.services.provider.providers import Providers
from tenure.services.runtime.bootstrap import admin_token, seed_config
from tenure.services.runtime.home_files import make_private_folder
from tenure.services.runtime.keys import open_keyring
from tenure.services.runtime.listener import Listener, save_address
from tenure.services.runtime.local_agent import (
    InProcessLink,
    LocalAccounts,
    drop_former_hosts,
    in_process_token,
)
from tenure.services.runtime.process import StartService, service_group
from tenure.services.runtime.processor import RestartingProcessor
from tenure.services.runtime.renewal import renew_certificate
from tenure.services.runtime.standalone import api_address
from tenure.services.runtime.start_checks import (
    check_config,
    check_database,
    check_log,
    refuse_newer_hosts,
    trim_store_to_journal,
)
from tenure.services.runtime.storage import Storage, save_backends
from tenure.streams.log import Log

logger = logging.getLogger(__name__)

ELECTION_SECONDS = 20  # Kafka takes about 6 s to give up on a leader that was killed.


@asynccontextmanager
async def all_services(
    storage: Storage,
    listener: Listener,
    *,
    config: Config | None,
    config_file: Path | None = None,
    hosts: Sequence[HostSpec] | None,
    accounts: AccountMode,
    is_pretend: bool,
) -> AsyncIterator[str]:
    """Run a cluster for the length of the block, and yield the administrator's token.

    `hosts` are the pretend hosts to run, if any. None means this machine as a real host.
    """
    home, backends = storage.home, storage.backends
    refuse_newer_hosts(home)
    async with storage.open_log(create=True) as log, storage.open_database() as database:
        await check_log(storage, log)
        if await check_database(storage, log, database):
            await check_config(storage, log, config)
        # The position is read before the journal, or another processor could move it ahead.
        position = await read_position(database)
        replica = await trim_store_to_journal(home, log, database)
        check_not_ahead(database, position, replica.head.step)
        token = await admin_token(home, database)
        keyring = await open_keyring(storage, database, may_make=True)
        own_api = partial(api_address, listener.url, listener.ca_file)
        providers = Providers(
            home.local_hosts,
            lambda: nullcontext(database),
            own_api,
            accounts,
            is_pretend=is_pretend,
        )
        async with service_group() as start:
            await _start_decision_service(start, storage, log, providers)

            # These come before the API, so that no job finds budgets missing or a host gone.
            await seed_config(log, replica, config, config_file)
            await drop_former_hosts(log, replica, home, hosts)
            save_backends(home, replace(backends, cluster=replica.head.origin))
            del replica  # It is as large as the cluster, and this frame lives until shutdown.

            processor = RestartingProcessor(storage, log, database)
            api = ApiServer(
                log,
                database,
                listener.socket,
                listener.tls,
                home.snapshots,
                lambda: processor.fault,
                keyring,
            )
            start("processor", processor.run)
            start("API", api.run)
            await api.ready.wait()
            await api.backend.token_history.record()  # So that no step follows `ready` unasked.
            api.backend.require_account = LocalAccounts(accounts, hosts, is_pretend).require
            save_address(listener, home)
            if listener.certificate:
                start("certificate's renewal", partial(renew_certificate, listener, home))

            if hosts != ():
                make_private_folder(home.agent_state)
                joined = asyncio.Event()
                agents = partial(
                    run_agents,
                    hosts,
                    url=listener.url,
                    token=in_process_token(api.backend),
                    folder=home.agent_state,
                    ca_file=listener.ca_file,
                    joined=joined,
                    accounts=accounts,
                    connect=partial(InProcessLink, api.backend),
                )
                start("agent", agents)
                await joined.wait()
            yield token


async def _start_decision_service(
    start: StartService, storage: Storage, log: Log, providers: Providers
) -> None:
    has_elections = bool(storage.backends.kafka)
    if not has_elections:
        # Fail now if the disk is full. The service would retry for ever, and never be ready.
        async with log.lead():
            pass
    service = DecisionService(log, storage.home.snapshots, provider=providers)
    start("decision service", service.run)
    with suppress(TimeoutError):
        await asyncio.wait_for(service.leading.wait(), ELECTION_SECONDS if has_elections else None)
    if not service.leading.is_set():
        logger.info("another decision service seems to lead, so this one follows")
