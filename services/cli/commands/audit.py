"""`tenure audit`: verify the journal, look back through it, and copy it out and in."""

import asyncio
from argparse import ArgumentParser, Namespace

from tenure.services.cli.auditing import at, exporting, importing, job, verifying
from tenure.services.cli.flags import add_json

ACTIONS = {
    "verify": (verifying, "check the hash chain and the rules, and decide every step again"),
    "at": (at, "show the cluster as it stood at a past time or step"),
    "job": (job, "tell one job's whole story, with the reason for each decision"),
    "export": (exporting, "write the journal to an Avro file; with --store, a backup"),
    "import": (importing, "verify such a file, and copy it into an empty log"),
}


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, (module, summary) in ACTIONS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        action = actions.add_parser(name, help=summary, description=description, allow_abbrev=False)
        module.configure(action)
        add_json(action)
        action.set_defaults(action=module.run)


def run(args: Namespace) -> None:
    asyncio.run(args.action(args))
