"""`tenure audit`: the table of its actions, which are in `archives` and `history`."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.services.cli.commands.arguments import actions_of
from tenure.services.cli.commands.journal import archives, history

# As for a command, an action's module defines `configure_NAME(parser)` and `run_NAME(args)`.
ACTIONS = {
    "verify": (archives, "check the hash chain and the rules, and decide every step again"),
    "at": (history, "show the cluster as it was at a past time or step"),
    "job": (history, "show one job's history, with the reason for each decision"),
    "export": (archives, "write the journal to an Avro file; with --store, a full backup"),
    "import": (archives, "verify an exported file, and copy it into an empty log"),
}


def configure_audit(parser: ArgumentParser) -> None:
    add_action = actions_of(parser)
    for name, (module, summary) in ACTIONS.items():
        action = add_action(name, _run, summary)
        action.set_defaults(run_action=getattr(module, f"run_{name}"))
        getattr(module, f"configure_{name}")(action)


def _run(args: Namespace) -> None:
    asyncio.run(args.run_action(args))
