"""`tenure apply`: gives a running cluster an edited cluster.toml, and keeps managers' changes."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from tenure.schemas.config.cluster import Config, is_within
from tenure.schemas.config.merging import Difference, Merge
from tenure.schemas.config.reading import parse_cluster_file, read_cluster_file
from tenure.schemas.config.writing import config_text
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import ConfigView, EditView
from tenure.schemas.wording import plural, printable
from tenure.services.cli.commands.arguments import connect
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.terminal import note
from tenure.services.client.client import Client


def configure_apply(parser: ArgumentParser) -> None:
    parser.epilog = "[[hosts]] are not applied: real hosts join by their agent."
    parser.add_argument("file", type=Path, metavar="cluster.toml")
    parser.add_argument("--reason", default="", metavar="TEXT", help="why, for the history")
    asking = parser.add_mutually_exclusive_group()
    asking.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    asking.add_argument("--dry-run", action="store_true", help="only show the difference")
    force = parser.add_mutually_exclusive_group()
    force.add_argument(
        "--overrule", action="store_true", help="where a manager changed the same thing, undo that"
    )
    force.add_argument("--exact", action="store_true", help="undo every lasting change of managers")


def run_apply(args: Namespace) -> None:
    # An empty file, as a failed export leaves, would remove every budget.
    file, client = read_cluster_file(args.file, may_be_empty=False).config, connect()
    charter = client.configuration()
    applied = parse_cluster_file(charter.applied, "the cluster's last file").config
    lasting = parse_cluster_file(charter.lasting, "the cluster's configuration").config
    merge = Merge(applied, file, lasting)
    config = file if args.exact else merge.config
    for line in _changed_lines(lasting, config):
        print(printable(line))
    _print_managers_changes(client, charter, merge, args)
    if merge.conflicts and not (args.overrule or args.exact):
        raise BadInput(
            f"{args.file} would undo {plural(len(merge.conflicts), 'change')} by managers. Nothing "
            "was applied. Make the file agree with the cluster, or add --overrule."
        )
    if (config, file) == (lasting, applied):
        print(printable(f"{args.file} has nothing new."))
    elif not args.dry_run:
        if not args.yes and config != lasting:
            _confirm()
        result = client.apply(config_text(config), config_text(file), charter.version, args.reason)
        print(printable(f"{args.file} is applied."), flush=True)
        for each in result.notes:
            note(f"note: {each}")


def _changed_lines(before: Config, after: Config) -> Iterator[str]:
    """As a file would have them, each under its heading."""
    old, new, shown = _settings(before), _settings(after), ""
    for kind, *places in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        sides = {"-": old[slice(*places[:2])], "+": new[slice(*places[2:])]}
        for sign, lines in sides.items() if kind != "equal" else ():
            for heading, line in lines:
                if heading != shown:
                    yield f"  {(shown := heading)}"
                yield f"{sign} {line}"


def _settings(config: Config) -> list[tuple[str, str]]:
    found, heading = [], ""
    for line in filter(None, config_text(config).split("\n")):
        if line.startswith("["):
            heading = line[: line.rindex("]") + 1]
        else:
            found.append((heading, line))
    return found


def _print_managers_changes(
    client: Client, charter: ConfigView, merge: Merge, args: Namespace
) -> None:
    verdicts = (
        ("undoes" if args.exact else "keeps", merge.kept),
        ("undoes" if args.exact or args.overrule else "CONFLICT", merge.conflicts),
    )
    for verdict, differences in verdicts:
        for each in differences:
            print(printable(f"{verdict} {_told(each, _last_edit(client, charter, each.budget))}"))
    for plan in client.planned_changes():
        print(printable(f"keeps change {plan.number}, which {plan.by} planned: {plan.text}"))
    sys.stdout.flush()


def _last_edit(client: Client, charter: ConfigView, budget: str) -> EditView | None:
    """What moves or closes a budget does so to all in it. The scheduler only finishes a closing."""
    edited = [name for name in charter.edits if is_within(budget, name)]
    if not edited:
        return None
    name = max(edited, key=len)
    if charter.edits[name].by:
        return charter.edits[name]
    past = (each for each in client.past_changes(name) if each.by)
    return next((EditView(each.by, each.reason, each.time) for each in past), None)


def _told(difference: Difference, edit: EditView | None) -> str:
    budget, in_cluster, in_file = difference
    why = f': "{edit.reason}"' if edit and edit.reason else ""
    who = f" (by {edit.by} at {format_time(edit.time)}{why})" if edit else ""
    return f"{budget}: the cluster has {in_cluster}{who}; the file has {in_file}"


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput("there is no terminal to ask on, so nothing was applied. Add --yes.")
    print("Apply? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was applied.")
