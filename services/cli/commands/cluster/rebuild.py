"""`tenure rebuild`: write the SQL tables again from the journal, in a new file if it is damaged."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.projections.processors.journal import rebuild
from tenure.projections.replica import Replica
from tenure.projections.sql.salvage import find_damage, salvage
from tenure.projections.sql.store.backup import trim_store
from tenure.schemas.wording import plural
from tenure.services.audit.chain import check_links
from tenure.services.cli.commands.runtime_flags import add_storage_flags
from tenure.services.cli.output.terminal import note
from tenure.services.client.home import Home
from tenure.services.runtime import storage
from tenure.services.runtime.start_checks import check_log


def configure_rebuild(parser: ArgumentParser) -> None:
    add_storage_flags(parser)


def run_rebuild(args: Namespace) -> None:
    asyncio.run(_rebuild(args, Home.find()))


async def _rebuild(args: Namespace, home: Home) -> None:
    chosen = storage.chosen(args, home)
    async with storage.opened_log(args) as log:
        await check_log(home, chosen, log)
        is_store_whole = await _replace_if_damaged(chosen, home)
        await check_links(log)  # first, or the tables would be emptied for nothing
        async with storage.opened_database(args) as database:
            steps = plural(await rebuild(log, database), "step")
            await trim_store(database, log, await Replica.restore(log, home.snapshots))
    kept = "Tokens, environments, output and usage" if is_store_whole else "All other rows"
    print(f"Rebuilt the tables from {steps}. {kept} are kept.")


async def _replace_if_damaged(chosen: storage.Backends, home: Home) -> bool:
    """Gives whether the store is whole."""
    file = storage.sqlite_file(chosen, home)
    if file is None or not (damage := find_damage(file, thorough=True)):
        return True
    old_file, incomplete = await salvage(file)
    note(
        f"note: {file} was damaged ({damage}), so it is a new file now. "
        f"The old one is {old_file}. It holds secrets: delete it once all is well."
    )
    if incomplete:
        note(
            f"warning: some rows of these tables could not be read, and only a backup has them: "
            f"{', '.join(incomplete)}."
        )
    return not incomplete
