"""`tenure rebuild`: write the SQL tables again from the journal. The store is not touched."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.projections.processor import rebuild
from tenure.schemas.units import plural
from tenure.services.cli import backends
from tenure.services.cli.startup.same_cluster import check_log
from tenure.services.client.home import Home


def configure(parser: ArgumentParser) -> None:
    backends.add_flags(parser)


def run(args: Namespace) -> None:
    steps = plural(asyncio.run(_rebuild(args, Home.find())), "step")
    print(f"Rebuilt the tables from {steps}. Tokens, environments, output and usage are kept.")


async def _rebuild(args: Namespace, home: Home) -> int:
    async with backends.opened(args) as (log, database):
        await check_log(home, backends.chosen(args, home), log)
        return await rebuild(log, database)
