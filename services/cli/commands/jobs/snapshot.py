"""`tenure snapshot`: lists the snapshots that `--snapshot` has stored, and deletes them."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.schemas.files import format_bytes
from tenure.schemas.http.files import SnapshotsDeleted, SnapshotView
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import actions_of, connect
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_line, print_result


def configure_snapshot(parser: ArgumentParser) -> None:
    add_action = actions_of(parser, "list | delete")
    listing = add_action("list", _list, "list your snapshots, and the live jobs that need each")
    deleting = add_action("delete", _delete, "delete snapshots that no live job needs")
    deleting.add_argument("ids", nargs="*", metavar="ID", help="as `tenure job` shows it")
    for action in (listing, deleting):
        meaning = "those with a file or a folder of this name, such as .env or '*.pem'"
        action.add_argument("--file", metavar="PATTERN", help=meaning)
        action.add_argument("--user", help="another person's, for an administrator")


def _list(args: Namespace) -> None:
    print_result(connect().snapshots(args.file, user=args.user), args.json, _print_snapshots)


def _print_snapshots(snapshots: list[SnapshotView]) -> None:
    rows = ((s.id, s.files, format_bytes(s.size), first_few(s.jobs)) for s in snapshots)
    print_table(("ID", ">FILES", ">SIZE", "NEEDED BY"), rows)


def _delete(args: Namespace) -> None:
    if bool(args.ids) == bool(args.file):
        raise BadInput("give either snapshots' ids or --file PATTERN. See `tenure snapshot list`.")
    client = connect()
    ids = args.ids or [each.id for each in client.snapshots(args.file, user=args.user)]
    print_result(client.delete_snapshots(*ids, user=args.user), args.json, _print_deleted)


def _print_deleted(deleted: SnapshotsDeleted) -> None:
    print_line(
        f"deleted {plural(len(deleted.ids), 'snapshot')}, and {format_bytes(deleted.size)} of "
        "files that no other snapshot has"
    )
