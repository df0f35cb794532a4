"""`tenure seed`: loads a usage.csv, so that a new cluster's standings reflect past use."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.config.cluster import parent_of
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import BudgetView, SeedResult
from tenure.schemas.usage import PastUse
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import add_json, connect
from tenure.services.cli.output.terminal import note, print_line, print_result
from tenure.services.importer.usage_file import by_user, read_usage


def configure_seed(parser: ArgumentParser) -> None:
    parser.epilog = "It is safe to run again: a user who has usage in a budget is skipped there."
    parser.add_argument("file", type=Path, metavar="usage.csv", help="from `tenure import`")
    parser.add_argument("--pool", help="the pool to seed (default: the only one with GPUs)")
    add_json(parser)


def run_seed(args: Namespace) -> None:
    uses, client = by_user(read_usage(args.file)), connect()
    _check_budgets(args.file, uses, client.budgets())
    print_result(client.seed(uses, pool=args.pool), args.json, _print_seeded)


def _print_seeded(result: SeedResult) -> None:
    users, budgets = {user for _, user in result.seeded}, {budget for budget, _ in result.seeded}
    counts = f"{plural(len(users), 'user')} in {plural(len(budgets), 'budget')}"
    print_line(f"Seeded pool {result.pool} with the usage of {counts}.")
    if result.skipped:
        who = first_few([f"{user} in {budget}" for budget, user in result.skipped])
        note(f"note: skipped those who have usage already: {who}.")


def _check_budgets(file: Path, uses: list[PastUse], budgets: list[BudgetView]) -> None:
    """Check before anything is sent, so that a corrected file can be seeded whole."""
    leaves = {each.name for each in budgets} - {parent_of(each.name) for each in budgets}
    if unknown := sorted({use.budget for use in uses} - leaves):
        raise BadInput(
            f"{file} names budgets that take no jobs here: {first_few(list(map(repr, unknown)))}. "
            "Use the leaves in `tenure budgets`, or remove those rows. Nothing was seeded."
        )
