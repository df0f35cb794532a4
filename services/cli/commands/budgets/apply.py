"""`tenure apply`: gives a running cluster an edited cluster.toml.

It is a three-way merge of the file that was last applied, the new file, and the cluster as managers
have changed it since. Their changes are kept unless a flag says otherwise.
"""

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
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import add_reason, connect
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.terminal import print_line, print_notes
from tenure.services.client.client import Client


def configure_apply(parser: ArgumentParser) -> None:
    parser.epilog = "[[hosts]] are not applied: a real host joins by running `tenure agent`."
    parser.add_argument("file", type=Path, metavar="cluster.toml")
    add_reason(parser)
    confirmation = parser.add_mutually_exclusive_group()
    confirmation.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    confirmation.add_argument("--dry-run", action="store_true", help="only show the difference")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--overrule", action="store_true", help="let the file win conflicts with managers' changes")
    add("--exact", action="store_true", help="undo every permanent change that managers made")


def run_apply(args: Namespace) -> None:
    # A failed export can leave an empty file, and applying that would remove every budget.
    file, client = read_cluster_file(args.file, may_be_empty=False).config, connect()
    current = client.configuration()
    applied = parse_cluster_file(current.applied, "the cluster's last file").config
    lasting = parse_cluster_file(current.lasting, "the cluster's configuration").config
    merge = Merge(applied, file, lasting)
    config = file if args.exact else merge.config
    for line in _changed_lines(lasting, config):
        print_line(line)
    _print_managers_changes(client, current, merge, args)
    if merge.conflicts and not (args.overrule or args.exact):
        raise BadInput(
            f"{args.file} would undo {plural(len(merge.conflicts), 'change')} by managers. Nothing "
            "was applied. Make the file agree with the cluster, or add --overrule."
        )
    if (config, file) == (lasting, applied):
        print_line(f"{args.file} has nothing new.")
    elif not args.dry_run:
        if not args.yes and config != lasting:
            _confirm()
        result = client.apply(config_text(config), config_text(file), current.version, args.reason)
        print_line(f"{args.file} is applied.")
        print_notes(result.notes)


def _changed_lines(before: Config, after: Config) -> Iterator[str]:
    """A diff of the two as TOML, with each changed line under its table's heading."""
    old, new, shown = _settings(before), _settings(after), ""
    for kind, *ranges in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        sides = {"-": old[slice(*ranges[:2])], "+": new[slice(*ranges[2:])]}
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
    client: Client, current: ConfigView, merge: Merge, args: Namespace
) -> None:
    outcomes = (
        ("undoes" if args.exact else "keeps", merge.kept),
        ("undoes" if args.exact or args.overrule else "CONFLICT", merge.conflicts),
    )
    for outcome, differences in outcomes:
        for each in differences:
            edit = _last_edit(client, current, each.budget)
            print_line(f"{outcome} {_describe_difference(each, edit)}")
    for plan in client.planned_changes():
        print_line(f"keeps change {plan.number}, which {plan.by} planned: {plan.text}")


def _last_edit(client: Client, current: ConfigView, budget: str) -> EditView | None:
    """The last edit by a person of this budget, or of its nearest edited ancestor.

    Moving or closing a budget affects its whole subtree. An edit with no author is the scheduler
    finishing a close, so the person is looked up in the history.
    """
    edited = [name for name in current.edits if is_within(budget, name)]
    if not edited:
        return None
    name = max(edited, key=len)
    if current.edits[name].by:
        return current.edits[name]
    past = (each for each in client.past_changes(name) if each.by)
    return next((EditView(each.by, each.reason, each.time) for each in past), None)


def _describe_difference(difference: Difference, edit: EditView | None) -> str:
    budget, in_cluster, in_file = difference
    why = f': "{edit.reason}"' if edit and edit.reason else ""
    who = f" (by {edit.by} at {format_time(edit.time)}{why})" if edit else ""
    return f"{budget}: the cluster has {in_cluster}{who}; the file has {in_file}"


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput("there is no terminal to confirm on, so nothing was applied. Add --yes.")
    print("Apply? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was applied.")
