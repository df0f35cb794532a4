"""`tenure rebuild`: rewrites the SQL tables from the journal, and replaces a damaged file."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.projections.processors.journal import rebuild
from tenure.projections.replica import Replica
from tenure.projections.sql.salvage import find_damage, salvage
from tenure.projections.sql.store.backup import trim_store
from tenure.schemas.wording import plural
from tenure.services.audit.chain import check_links
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.terminal import note
from tenure.services.runtime.start_checks import check_log
from tenure.services.runtime.storage import Storage


def configure_rebuild(parser: ArgumentParser) -> None:
    add_storage_flags(parser)


def run_rebuild(args: Namespace) -> None:
    asyncio.run(_rebuild(storage_from(args)))


async def _rebuild(storage: Storage) -> None:
    async with storage.open_log() as log:
        await check_log(storage, log)
        is_store_whole = await _replace_if_damaged(storage)
        await check_links(log)  # A broken journal must be found before the tables are emptied.
        async with storage.open_database() as database:
            steps = plural(await rebuild(log, database), "step")
            await trim_store(database, log, await Replica.restore(log, storage.home.snapshots))
    kept = "Tokens, environments, output and usage" if is_store_whole else "All other rows"
    print(f"Rebuilt the tables from {steps}. {kept} are kept.")


async def _replace_if_damaged(storage: Storage) -> bool:
    """Copy what can be read of a damaged SQLite file to a new one. Return whether that was all."""
    file = storage.sqlite_file()
    if file is None or not (damage := find_damage(file, thorough=True)):
        return True
    old_file, incomplete = await salvage(file)
    note(
        f"note: {file} was damaged ({damage}), so it was replaced. "
        f"The old one is {old_file}. It holds secrets: delete it once all is well."
    )
    if incomplete:
        note(
            f"warning: some rows of these tables could not be read, and only a backup has them: "
            f"{', '.join(incomplete)}."
        )
    return not incomplete
