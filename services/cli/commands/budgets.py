"""`tenure budgets`: the tree, with what each budget used and was due in the window."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.units import first_few
from tenure.services.cli.cluster_tables import print_budgets
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.starvation import warn_of_starvation
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="in this pool alone (default: the GPUs of all, summed)")
    add_json(parser)


def run(args: Namespace) -> None:
    client = connect()
    budgets = client.budgets(args.pool)
    if args.json:
        print_json(budgets)
    else:
        print_budgets(budgets)
        warn_of_starvation(client)
        if orphans := [plan.number for plan in client.planned_changes() if plan.orphaned]:
            note(
                f"warning: the authors of planned changes ({first_few(orphans)}) no longer have "
                "the right to them. See `tenure budget changes`."
            )
