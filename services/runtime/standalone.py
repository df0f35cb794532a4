"""Runs one service in a process of its own, for `tenure serve`. Each runs until it is cancelled."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.schemas.config.cluster import Config
from tenure.schemas.errors import Unavailable
from tenure.services.agent.account_mode import AccountMode
from tenure.services.api.server import ApiServer
from tenure.services.client.home import Home
from tenure.services.decision.service import DecisionService
from tenure.services.provider.joining import ApiAddress
from tenure.services.provider.providers import Providers
from tenure.services.runtime.bootstrap import seed_config
from tenure.services.runtime.home_files import lock_home, make_private_folder
from tenure.services.runtime.keys import open_keyring
from tenure.services.runtime.listener import ListenOptions, listen, save_address
from tenure.services.runtime.process import announce_and_wait, service_group
from tenure.services.runtime.processor import new_processor
from tenure.services.runtime.renewal import renew_certificate
from tenure.services.runtime.start_checks import (
    check_log,
    refuse_newer_hosts,
    trim_store_to_journal,
)
from tenure.services.runtime.storage import Storage


async def serve_decisions(
    storage: Storage,
    *,
    config: Config | None,
    config_file: Path | None,
    accounts: AccountMode,
    api_url: str | None,
    ca_file: Path | None,
) -> None:
    """The last three arguments are for the hosts that elastic pools add."""
    home = storage.home
    find_api = partial(_find_api, home, api_url, ca_file)
    providers = Providers(home.local_hosts, storage.open_database, find_api, accounts)
    # Only Kafka holds elections. On a file, two services would keep taking the lead in turn.
    lock = nullcontext() if storage.backends.kafka else lock_home(home)
    refuse_newer_hosts(home)
    make_private_folder(home.path)
    with lock:
        async with storage.open_log(create=True) as log, service_group() as start:
            await check_log(storage, log)
            start("decision service", DecisionService(log, home.snapshots, provider=providers).run)
            if config is not None:
                await seed_config(
                    log, await Replica.restore(log, home.snapshots), config, config_file
                )
            await announce_and_wait("to lead, or to follow the decision service that does")


async def serve_processor(storage: Storage) -> None:
    async with (
        storage.open_log(create=True) as log,
        storage.open_database() as database,
        service_group() as start,
    ):
        await check_log(storage, log)
        start("processor", new_processor(storage, log, database).run)
        await announce_and_wait("to keep the SQL tables")


async def serve_api(storage: Storage, options: ListenOptions) -> None:
    home = storage.home
    make_private_folder(home.path)
    listener = listen(options, home)
    async with (
        storage.open_log(create=True) as log,
        storage.open_database() as database,
        service_group() as start,
    ):
        await check_log(storage, log)
        await trim_store_to_journal(home, log, database)
        keyring = await open_keyring(storage, database)
        api = ApiServer(
            log, database, listener.socket, listener.tls, home.snapshots, keyring=keyring
        )
        start("API", api.run)
        await api.ready.wait()
        save_address(listener, home)
        if listener.certificate:
            start("certificate's renewal", partial(renew_certificate, listener, home))
        await announce_and_wait(f"at {listener.url}")


def api_address(url: str, ca_file: Path | None) -> ApiAddress:
    """How an elastic pool's new host reaches the API, from whatever folder it starts in."""
    return ApiAddress(url, str(ca_file.absolute()) if ca_file else "")


def _find_api(home: Home, url: str | None, ca_file: Path | None) -> ApiAddress:
    """This is called for each new host, since the API may start after the decision service."""
    if url:
        return api_address(url, ca_file)
    if not home.url_file.exists():
        raise Unavailable("the API's address is unknown. Give `tenure serve decision` a --url")
    saved_ca = home.ca_file if home.ca_file.exists() else None
    return api_address(home.url_file.read_text(errors="replace").strip(), ca_file or saved_ca)
