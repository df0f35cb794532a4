"""`tenure audit`: the table of its actions, which are in `archives` and `history`."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.commands.journal import archives, history

ACTIONS = {
    "verify": (archives, "check the hash chain and the rules, and decide every step again"),
    "at": (history, "show the cluster as it stood at a past time or step"),
    "job": (history, "show one job's history, with the reason for each decision"),
    "export": (archives, "write the journal to an Avro file; with --store, a backup"),
    "import": (archives, "verify an exported file, and copy it into an empty log"),
}


def configure_audit(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, (module, summary) in ACTIONS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        action = actions.add_parser(name, help=summary, description=description, allow_abbrev=False)
        getattr(module, f"configure_audit_{name}")(action)
        add_json(action)
        action.set_defaults(perform=getattr(module, f"run_audit_{name}"))


def run_audit(args: Namespace) -> None:
    asyncio.run(args.perform(args))
