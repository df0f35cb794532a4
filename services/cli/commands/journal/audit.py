"""`tenure audit`: the table of its actions, which are in `archives` and `history`."""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Coroutine
from typing import Any

from tenure.services.cli.commands.arguments import actions_of
from tenure.services.cli.commands.journal import archives, history


def configure_audit(parser: ArgumentParser) -> None:
    add_action = actions_of(parser)

    def add(
        name: str, run: Callable[[Namespace], Coroutine[Any, Any, None]], summary: str
    ) -> ArgumentParser:
        return add_action(name, lambda args: asyncio.run(run(args)), summary)

    summary = "check the hash chain and the rules, and decide every step again"
    archives.configure_verify(add("verify", archives.run_verify, summary))
    summary = "show the cluster as it was at a past time or step"
    history.configure_at(add("at", history.run_at, summary))
    summary = "show one job's history, with the reason for each decision"
    history.configure_job(add("job", history.run_job, summary))
    summary = "write the journal to an Avro file; with --store, a full backup"
    archives.configure_export(add("export", archives.run_export, summary))
    summary = "verify an exported file, and copy it into an empty log"
    archives.configure_import(add("import", archives.run_import, summary))
