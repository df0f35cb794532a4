"""`tenure people`: brings people in, lists them, and removes someone who leaves."""

import csv
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import PeopleResult, PersonView, TokenView
from tenure.schemas.wording import first_few, plural, printable
from tenure.services.cli.commands.arguments import add_json, connect, duration
from tenure.services.cli.commands.budgets.people_sources import people_in_groups, read_people
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json, spreadsheet_safe


def configure_people(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="import | list | remove")
    bring = actions.add_parser("import", help="bring in everyone in a CSV file or in Unix groups")
    _add_import(bring)
    listing = actions.add_parser("list", help="list people, with their accounts and budgets")
    listing.add_argument("--budget", metavar="B", help="only those who have a part in this one")
    remove = actions.add_parser("remove", help="revoke someone's tokens, and delete their shells")
    remove.add_argument("name", metavar="USER")
    remove.add_argument("--jobs", choices=("cancel", "keep"), help="needed if they have any")
    for action in (bring, remove):
        action.add_argument("--reason", default="", metavar="TEXT", help="why, for the journal")
    for action, perform in ((bring, _import), (listing, _list), (remove, _remove)):
        add_json(action)
        action.set_defaults(perform=perform)


def run_people(args: Namespace) -> None:
    args.perform(args)


def _add_import(parser: ArgumentParser) -> None:
    parser.epilog = "The columns are user and budgets, and optionally account, default and manages."
    source, add = parser.add_mutually_exclusive_group(required=True), parser.add_argument
    source.add_argument("file", nargs="?", type=Path, metavar="people.csv")
    source.add_argument("--group", action="append", metavar="GROUP=BUDGET", help="may be repeated")
    add("--tokens", type=Path, metavar="FILE", help="write a token for each who has none, as CSV")
    add("--lifetime", type=duration, metavar="D", help="how long those last (default: for ever)")
    add("--replace", action="store_true", help="take from each the budgets that are not listed")
    add("--dry-run", action="store_true", help="only show what would change")


def _import(args: Namespace) -> None:
    if args.lifetime is not None and not args.tokens:
        raise BadInput("--lifetime is for new tokens. Add --tokens FILE.")
    client = connect()
    known = [budget.name for budget in client.budgets()]
    people = read_people(args.file, known) if args.file else people_in_groups(args.group, known)
    with _new_private_file(args.tokens) if args.tokens else nullcontext() as file:
        result = client.import_people(
            people,
            replace=args.replace,
            tokens=file is not None,
            lifetime=args.lifetime,
            dry_run=args.dry_run,
            reason=args.reason,
        )
        if file and result.tokens:
            _write_tokens(file, result.tokens)
    if args.json:
        print_json(replace(result, tokens=tuple(replace(t, secret=None) for t in result.tokens)))
    else:
        _print_import(result, args)


@contextmanager
def _new_private_file(path: Path) -> Iterator[TextIO]:
    """It is made before the tokens, which are shown only once. It stays only if it gets some."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise BadInput(f"cannot make {path}: {error.strerror}. Name a new file.") from error
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            yield file
    finally:
        if not path.stat().st_size:
            path.unlink()


def _write_tokens(file: TextIO, tokens: Sequence[TokenView]) -> None:
    rows = ((spreadsheet_safe(token.user), token.secret) for token in tokens)
    csv.writer(file, lineterminator="\n").writerows((("user", "token"), *rows))


def _print_import(result: PeopleResult, args: Namespace) -> None:
    if args.dry_run and (changing := (*result.added, *result.changed)):
        _print_people(changing)
    counts = (
        f"{len(result.added)} new, {len(result.changed)} changed, {len(result.unchanged)} known"
    )
    print(f"{'Would bring' if args.dry_run else 'Brought'} in {counts}.", flush=True)
    if result.tokens:
        print(printable(f"{args.tokens} has {plural(len(result.tokens), 'token')}."), flush=True)
        note("Give each their own for `tenure login`, then delete the file.")
    elif result.tokenless and not args.tokens:
        note(f"note: no token yet: {first_few(result.tokenless)}. Run it again with --tokens FILE.")
    for each in result.notes:
        note(f"note: {each}")


def _list(args: Namespace) -> None:
    people = connect().people(args.budget)
    if args.json:
        print_json(people)
    else:
        _print_people(people)


def _print_people(people: Sequence[PersonView]) -> None:
    rows = (
        (p.name, p.account, p.default, ", ".join(p.manages) or None, ", ".join(p.budgets) or None)
        for p in people
    )
    print_table(("USER", "ACCOUNT", "DEFAULT", "MANAGES", "BUDGETS"), rows)


def _remove(args: Namespace) -> None:
    gone = connect().remove_person(args.name, jobs=args.jobs, reason=args.reason)
    if args.json:
        print_json(gone)
        return
    counts = (
        (gone.tokens_revoked, "token", "revoked"),
        (gone.jobs_cancelled, "job", "cancelled"),
        (gone.jobs_kept, "job", "kept"),
        (len(gone.shells_deleted), "saved shell", "deleted"),
    )
    done = "".join(f", {plural(count, noun)} {fate}" for count, noun, fate in counts if count)
    print(printable(f"{gone.name} is removed{done}."), flush=True)
    for each in gone.notes:
        note(f"note: {each}")
