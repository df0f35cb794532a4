"""`tenure audit verify`, `export` and `import`: check the journal, and copy it out and back in.

An archive is an Avro file of the journal's steps. With the store too it is a backup. Importing one
restores a cluster, or moves it to Kafka and PostgreSQL.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from msgspec.structs import replace

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.store.backup import dump_store, trim_store
from tenure.projections.sql.store.encryption import PLAIN, count_by_key
from tenure.schemas.errors import BadInput
from tenure.schemas.wording import first_few, plural
from tenure.services.audit import restore
from tenure.services.audit.archive import Archive, End, write_archive
from tenure.services.audit.chain import Chain, head_of, up_to
from tenure.services.audit.lost_secrets import Losses, drop_lost_values
from tenure.services.audit.verify import AuditReport, verify
from tenure.services.cli.commands.arguments import positive_int
from tenure.services.cli.commands.journal import source
from tenure.services.cli.commands.journal.source import with_progress
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.terminal import note, print_json, print_line, print_result
from tenure.services.runtime.home_files import lock_home, write_private
from tenure.services.runtime.storage import Storage, load_backends, save_backends

JOBS_NAMED = 100  # With --json, all are.


def configure_verify(parser: ArgumentParser) -> None:
    _add_head(parser)
    source.add_source_flags(parser)


def _add_head(parser: ArgumentParser) -> None:
    meaning = "fail unless the journal still has this hash, which an earlier audit printed"
    parser.add_argument("--head", type=_head_hash, metavar="HASH", help=meaning)


async def run_verify(args: Namespace) -> None:
    async with source.open_chain(args, "checking") as chain:
        report = await verify(chain, args.head)
    _print_warnings(report)
    print_result(report, args.json, _print_report)


def _print_warnings(report: AuditReport) -> None:
    for warning in report.warnings:
        note(f"warning: {warning}")


def _print_report(report: AuditReport) -> None:
    print(f"steps checked: {report.steps}")
    print(f"steps decided again: {report.decided_again}")
    for version, count in report.other_policies.items():
        print(f"not decided again: {plural(count, 'step')} of policy version {version}")
    print(f"head: {report.head}")
    kept = f" Your --head is step {report.kept_head_step}." if report.kept_head_step else ""
    print(f"The audit passes.{kept}")


def _head_hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := text.strip().lower()):
        raise ArgumentTypeError(
            f"{text!r} is not a head hash. Give all 64 characters of one that an audit printed."
        )
    return digest


def configure_export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("archive", type=Path, metavar="FILE", help="the Avro file to write")
    meaning = "add tokens, secrets, environments, output, files and usage; keep it private"
    add("--store", action="store_true", help=meaning)
    add("--step", type=positive_int, metavar="N", help="the last step, if later ones are damaged")
    source.add_source_flags(parser)


async def run_export(args: Namespace) -> None:
    async with AsyncExitStack() as stack:
        chain = await stack.enter_async_context(source.open_chain(args, "exporting"))
        chain, rows = up_to(chain, args.step) if args.step else chain, None
        keys = ""
        if args.store:
            storage = storage_from(args)
            storage.require_database()
            database = await stack.enter_async_context(storage.open_database())
            keys = await _keys_needed(storage, database)
            chain = _checking_origin(chain, database)
            rows = await stack.enter_async_context(aclosing(dump_store(database)))
        end = await write_archive(args.archive, chain, rows)
    if args.json:
        print_json({"steps": end.steps, "head": end.head, "store": args.store})
        return
    what = f"{plural(end.steps, 'step')}{' and the store' if args.store else ''}"
    print(f"Wrote {what} to {args.archive}.\nhead: {end.head}")
    if not args.store:
        print("It has no tokens, environments or output. For a backup, add --store.")
    elif keys:
        print_line(f"It holds no key, and its {keys}. Keep a copy of that file elsewhere.")


async def _keys_needed(storage: Storage, database: Database) -> str:
    counts, files = await count_by_key(database), storage.keyring().files()
    if not (count := counts.total() - counts[PLAIN]):
        return ""
    file = files[-1] if files else "the cluster's key file"
    return f"{plural(count, 'encrypted value')} cannot be restored without {file}"


async def _checking_origin(chain: Chain, database: Database) -> Chain:
    """Pass the chain on, but fail if the database belongs to another journal."""
    position = await read_position(database)
    async with aclosing(chain):
        async for link in chain:
            check_origin(database, position, link.head.origin)
            yield link


def configure_import(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("archive", type=Path, metavar="FILE", help="a file that `export` wrote")
    _add_head(parser)
    add("--no-store", action="store_true", help="leave the database alone, and import only steps")
    meaning = "check only the hashes, to import a journal that is intact but fails its audit"
    add("--chain-only", action="store_true", help=meaning)
    add_storage_flags(parser)


async def run_import(args: Namespace) -> None:
    storage = storage_from(args)
    storage.keyring().keys()  # A key file that cannot be read is reported before any work.
    with Archive.open(args.archive) as archive:
        chain = with_progress(archive.batches(), "checking")
        _print_warnings(await verify(chain, args.head, chain_only=args.chain_only))
        end = archive.end
        with_store = end.store is not None and not args.no_store
        with lock_home(storage.home):
            is_move = await _check_home(storage, end)
            found, losses = await _copy(storage, archive, with_store, is_move)
    if args.json:
        result = {"steps": end.steps, "found": found, "head": end.head, "store": with_store}
        print_json(result | {"lost": losses._asdict()})
    else:
        _print_imported(end, found, with_store, is_move)
        _print_losses(losses)


async def _check_home(storage: Storage, end: End) -> bool:
    """Refuse an import that would lose data. Return whether it is this home's move to Kafka."""
    home, saved = storage.home, load_backends(storage.home)
    if saved.cluster not in ("", end.origin):
        raise BadInput(
            f"{home.path} is not empty: it is another cluster's home. "
            "Set TENURE_HOME to a new folder."
        )
    if storage.backends.kafka and not saved.kafka and home.log_file.exists():
        async with Storage(home, kafka="").open_log() as log:
            head = await head_of(log)
        if head.step > end.steps:
            raise BadInput(
                f"the cluster in {home.path} has gone on to step {head.step}, and the archive "
                f"ends at step {end.steps}. Export it again, now that it is stopped."
            )
        return head.hash == end.head
    return False


async def _copy(
    storage: Storage, archive: Archive, with_store: bool, is_move: bool
) -> tuple[int, Losses]:
    """Return how many steps an interrupted import had already copied, and what no key opened."""
    home = storage.home
    async with storage.open_log(create=True) as log:
        head = await restore.imported_so_far(archive, log)
        if not home.import_file.exists():
            restore.refuse_if_whole(head, archive.end)
        if with_store:
            async with storage.open_database() as database:
                await restore.load_store(archive, database, home.import_file.exists())
        # No service starts while this file exists, so none runs on a partial journal.
        write_private(home.import_file, b"")
        async with aclosing(with_progress(archive.batches(), "importing")) as chain:
            await restore.append_steps(chain, log, head)
        replica, losses = Replica(log.id), Losses()
        if with_store:
            async with storage.open_database() as database:
                await trim_store(database, log, replica)
                losses = await drop_lost_values(database, storage.keyring(), replica.cluster)
        if not is_move:
            await restore.lose_hosts(log, replica)
    # If the store was not copied, the old database stays on record. `tenure up` then checks that
    # any other one has this cluster's store.
    database_url = (storage.backends if with_store else load_backends(home)).database
    save_backends(
        home, replace(storage.backends, database=database_url, cluster=archive.end.origin)
    )
    home.import_file.unlink()
    return min(head.step, archive.end.steps), losses


def _print_imported(end: End, found: int, with_store: bool, is_move: bool) -> None:
    what = f"{plural(end.steps, 'step')}{' and the store' if with_store else ''}"
    resumed = f", resuming after step {found:,}" if found else ""
    print(f"Imported {what}{resumed}.\nhead: {end.head}")
    if end.store is None:
        print("The archive has no tokens, environments or output: `export --store` adds them.")
    if not is_move:
        print("Each host is lost until its agent has ended its runs and joined again.")
    print("Start the cluster with `tenure up` and its usual flags, or with `tenure serve`.")


def _print_losses(losses: Losses) -> None:
    if not losses.values:
        return
    print(
        f"Without the cluster's key, {plural(losses.values, 'encrypted value')} could not be "
        "restored. To have them, import again into a new home that holds the old one's "
        "secrets.key, or with the --key-file that the cluster had."
    )
    for name, jobs in losses.jobs_by_secret.items():
        print(f"These jobs need `tenure secret set {name}`: {first_few(jobs, JOBS_NAMED)}")
    if jobs := losses.jobs_without_environment:
        print(f"These jobs have lost their environments: {first_few(jobs, JOBS_NAMED)}")
    if losses.chats:
        print_line(f"These people need `tenure notify set --chat`: {', '.join(losses.chats)}")
