"""Finds the journal that a command reads, and shows the progress of reading it.

The first of these that is set wins: --file, --kafka, TENURE_URL, the home's own log, and the
address that `tenure login` saved. Only reading through the API needs a running cluster.
"""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from tenure.schemas.units import seconds
from tenure.services.audit.archive import Archive
from tenure.services.audit.chain import Batches, Chain, chain_of
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

FIRST_PROGRESS_SECONDS = 1.0  # A short journal shows no progress at all.
TERMINAL_PROGRESS_SECONDS = 0.2
LOG_PROGRESS_SECONDS = 10.0
READ_PASSES = 3


def add_source_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--file", type=Path, metavar="FILE", help="read this exported archive")
    add_storage_flags(parser)


@asynccontextmanager
async def open_chain(args: Namespace, activity: str) -> AsyncIterator[Chain]:
    if args.file is not None:
        with Archive.open(args.file) as archive:
            yield with_progress(archive.batches(), activity)
    elif _uses_api(args):
        yield with_progress(_read_api(), activity)
    else:
        async with storage_from(args).open_log() as log:
            yield with_progress(_read_log(log), activity)


async def with_progress(batches: Batches, activity: str) -> Chain:
    """Report progress on one updating line in a terminal, or on an occasional line in a log."""
    in_place, shown, due = sys.stderr.isatty(), False, time.monotonic() + FIRST_PROGRESS_SECONDS
    interval = TERMINAL_PROGRESS_SECONDS if in_place else LOG_PROGRESS_SECONDS
    try:
        async with aclosing(chain_of(batches)) as chain:
            async for link in chain:
                yield link
                if time.monotonic() >= due:
                    when = format_time(seconds(link.step.time))
                    line = f"{activity} step {link.step.number:,}, from {when}"
                    print(f"\r{line}\x1b[K" if in_place else f"{line}\n", end="", file=sys.stderr)
                    shown, due = True, time.monotonic() + interval
    finally:
        if in_place and shown:
            print("\r\x1b[K", end="", file=sys.stderr)


def _uses_api(args: Namespace) -> bool:
    if os.environ.get("TENURE_URL"):
        return bool(args.kafka == os.environ.get("TENURE_KAFKA"))  # An explicit --kafka wins.
    home = Home.find()
    return not args.kafka and os.access(home.url_file, os.F_OK) and not home.has_cluster()


async def _read_log(log: Log) -> Batches:
    """Read in several passes, each taking what was added during the one before.

    A long journal grows while it is read, and a backup's store, read afterwards, should match it.
    """
    start = 0
    for _ in range(READ_PASSES):
        async with aclosing(log.read(Topic.JOURNAL, start)) as batches:
            async for records in batches:
                yield records
                start = records[-1].offset + 1


async def _read_api() -> Batches:
    async with AsyncClient(on_outage=note) as client:
        page = await client.journal()
        while page.records:
            yield [Record(Topic.JOURNAL, r.offset, r.value, r.key) for r in page.records]
            page = await client.journal(page.next)
