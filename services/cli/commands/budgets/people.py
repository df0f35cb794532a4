"""`tenure people`: imports and lists people, and removes someone who leaves."""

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
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import actions_of, add_reason, connect, duration
from tenure.services.cli.commands.budgets.people_sources import people_in_groups, read_people
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import (
    note,
    print_json,
    print_line,
    print_notes,
    print_result,
    spreadsheet_safe,
)


def configure_people(parser: ArgumentParser) -> None:
    add_action = actions_of(parser, "import | list | remove", abbrev=True)
    _add_import(add_action("import", _import, "add everyone in a CSV file or in Unix groups"))
    listing = add_action("list", _list, "list people, with their accounts and budgets")
    listing.add_argument("--budget", metavar="B", help="only this budget's members and managers")
    remove = add_action("remove", _remove, "revoke someone's tokens, and delete their shells")
    remove.add_argument("name", metavar="USER")
    remove.add_argument("--jobs", choices=("cancel", "keep"), help="what to do with their jobs")
    add_reason(remove)


def _add_import(parser: ArgumentParser) -> None:
    parser.epilog = "The columns are user and budgets, and optionally account, default and manages."
    source, add = parser.add_mutually_exclusive_group(required=True), parser.add_argument
    source.add_argument("file", nargs="?", type=Path, metavar="people.csv")
    source.add_argument("--group", action="append", metavar="GROUP=BUDGET", help="may be repeated")
    meaning = "create a token for each who has none, and write them to this new CSV file"
    add("--tokens", type=Path, metavar="FILE", help=meaning)
    add("--lifetime", type=duration, metavar="D", help="how long tokens last (default: for ever)")
    add("--renewable", action="store_true", help="count the lifetime from a token's last use")
    add("--replace", action="store_true", help="remove these people from any other budgets")
    add("--dry-run", action="store_true", help="only show what would change")
    add_reason(parser)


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
            renewable=args.renewable,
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
    """Create the file before the tokens, which are shown only once. Remove it if it stays empty."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise BadInput(f"cannot create {path}: {error.strerror}. Name a new file.") from error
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
    new, changed, same = map(len, (result.added, result.changed, result.unchanged))
    verb = "Would import" if args.dry_run else "Imported"
    print_line(f"{verb} {new} new, {changed} changed, {same} unchanged.")
    if result.tokens:
        print_line(f"{args.tokens} has {plural(len(result.tokens), 'token')}.")
        note("Give each person their token for `tenure login`, then delete the file.")
    elif result.tokenless and not args.tokens:
        note(f"note: no token yet: {first_few(result.tokenless)}. Run it again with --tokens FILE.")
    print_notes(result.notes)


def _list(args: Namespace) -> None:
    print_result(connect().people(args.budget), args.json, _print_people)


def _print_people(people: Sequence[PersonView]) -> None:
    rows = (
        (p.name, p.account, p.default, ", ".join(p.manages) or None, ", ".join(p.budgets) or None)
        for p in people
    )
    print_table(("USER", "ACCOUNT", "DEFAULT", "MANAGES", "BUDGETS"), rows)


def _remove(args: Namespace) -> None:
    removed = connect().remove_person(args.name, jobs=args.jobs, reason=args.reason)
    if args.json:
        print_json(removed)
        return
    counts = (
        (removed.tokens_revoked, "token", "revoked"),
        (removed.jobs_cancelled, "job", "cancelled"),
        (removed.jobs_kept, "job", "kept"),
        (len(removed.shells_deleted), "saved shell", "deleted"),
    )
    done = "".join(f", {plural(count, noun)} {outcome}" for count, noun, outcome in counts if count)
    print_line(f"{removed.name} is removed{done}.")
    print_notes(removed.notes)
