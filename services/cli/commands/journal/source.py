"""Finds the journal that an audit reads, and shows how far the reading is.

It is in --file, else at --kafka, else behind TENURE_URL, else in the home's own log, else behind
the address that `tenure login` kept. Only the API needs a running cluster.
"""

import os
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from tenure.schemas.units import seconds
from tenure.services.audit.archive import Archive
from tenure.services.audit.chain import Batches, Chain, chain_of
from tenure.services.cli.commands.runtime_flags import add_storage_flags
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import AsyncClient
from tenure.services.client.home import Home
from tenure.services.runtime import storage
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

QUIET_SECONDS = 1.0  # A short journal shows no progress at all.
TERMINAL_SECONDS = 0.2
LOG_SECONDS = 10.0
PASSES = 3  # Each reads only what was added during the one before.


def add_source_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--file", type=Path, metavar="FILE", help="read this archive, and no cluster"
    )
    add_storage_flags(parser)


def add_step(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--step", type=_step_number, metavar="N", help=help)


@asynccontextmanager
async def open_chain(args: Namespace, doing: str) -> AsyncIterator[Chain]:
    if args.file is not None:
        with Archive.open(args.file) as archive:
            yield with_progress(archive.batches(), doing)
    elif _is_behind_the_api(args):
        yield with_progress(_from_the_api(), doing)
    else:
        async with storage.opened_log(args) as log:
            yield with_progress(_to_the_present(log), doing)


async def with_progress(batches: Batches, doing: str) -> Chain:
    """One live line in a terminal, and a line now and then in a log."""
    live, shown, due = sys.stderr.isatty(), False, time.monotonic() + QUIET_SECONDS
    try:
        async with aclosing(chain_of(batches)) as chain:
            async for link in chain:
                yield link
                if time.monotonic() >= due:
                    line = f"{doing} step {link.step.number:,}, of {format_time(seconds(link.step.time))}"
                    print(f"\r{line}\x1b[K" if live else f"{line}\n", end="", file=sys.stderr)
                    shown = True
                    due = time.monotonic() + (TERMINAL_SECONDS if live else LOG_SECONDS)
    finally:
        if live and shown:
            print("\r\x1b[K", end="", file=sys.stderr)


def _is_behind_the_api(args: Namespace) -> bool:
    if os.environ.get("TENURE_URL"):
        return bool(args.kafka == os.environ.get("TENURE_KAFKA"))  # unless the flag names Kafka
    home = Home.find()
    return not args.kafka and os.access(home.url_file, os.F_OK) and not home.has_cluster()


async def _to_the_present(log: Log) -> Batches:
    """A long journal grows while it is read, and a backup's store is read only after it."""
    start = 0
    for _ in range(PASSES):
        async with aclosing(log.read(Topic.JOURNAL, start)) as batches:
            async for records in batches:
                yield records
                start = records[-1].offset + 1


async def _from_the_api() -> Batches:
    async with AsyncClient(on_outage=note) as client:
        page = await client.journal()
        while page.records:
            yield [Record(Topic.JOURNAL, r.offset, r.value, r.key) for r in page.records]
            page = await client.journal(page.next)


def _step_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ArgumentTypeError(f"{text!r} is not a step. Steps count from 1.")
    return int(text)
