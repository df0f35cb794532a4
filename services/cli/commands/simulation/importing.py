"""`tenure import`: turns a lab's job history into a cluster file and a trace."""

import asyncio
import shlex
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from functools import partial
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.system.column_names import ColumnNames
from tenure.schemas.units import Millis, parse_duration
from tenure.schemas.wording import plural
from tenure.services.audit.past import parse_time
from tenure.services.cli.commands.arguments import add_json, duration
from tenure.services.cli.commands.journal.source import open_chain
from tenure.services.cli.commands.runtime_flags import add_storage_flags
from tenure.services.cli.commands.simulation.inputs import add_columns
from tenure.services.cli.output.phrases import format_elapsed, format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_line, print_result
from tenure.services.importer import journal, sacct, swf
from tenure.services.importer.importing import FILES, ImportSummary, write_import
from tenure.services.importer.options import ImportOptions
from tenure.services.importer.sacct_text import HOW_TO_DUMP

SOURCES = {
    "sacct": ("Slurm's accounting, as sacct prints it", sacct.BUDGET_FIELDS),
    "swf": ("a log in the Standard Workload Format", swf.BUDGET_FIELDS),
    "journal": ("Tenure's own journal, live or in an archive", journal.BUDGET_FIELDS),
}


def configure_import(parser: ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = f"On Slurm? {HOW_TO_DUMP}", RawDescriptionHelpFormatter
    parser.set_defaults(partition=None, eligible=False, dates=None, columns=ColumnNames())
    sources = parser.add_subparsers(metavar="SOURCE", dest="source", required=True)
    parsers = {}
    for name, (what, budget_fields) in SOURCES.items():
        parsers[name] = sources.add_parser(name, help=what, allow_abbrev=False)
        parsers[name].description = f"Import {what}."
        _add_shared_flags(parsers[name], budget_fields)
    for name in ("sacct", "swf"):
        parsers[name].add_argument("file", metavar="FILE", type=Path, help="plain or gzipped")
    _add_sacct_flags(parsers["sacct"])
    meaning = "from `tenure audit export` (default: the live cluster's journal)"
    parsers["journal"].add_argument("file", metavar="FILE", type=Path, nargs="?", help=meaning)
    add_storage_flags(parsers["journal"])


def _add_shared_flags(parser: ArgumentParser, budget_fields: tuple[str, ...]) -> None:
    add, fields = parser.add_argument, ", ".join(budget_fields)
    add("--out", metavar="DIR", type=Path, required=True, help=f"receives {', '.join(FILES)}")
    add("--hosts", metavar="N", type=int, help="how many hosts (default: from the history)")
    add("--host-gpus", metavar="N", type=int, help="GPUs in a host (default: from the history)")
    add("--min-runtime", metavar="D", type=duration, help="give each job this minimum runtime")
    add("--budget-by", metavar="FIELD", help=f"{fields}, or a path: {budget_fields[0]}/user")
    add("--since", metavar="TIME", help="start here: 2026-03-01, 2026-03-01T14:30 or '30d ago'")
    add("--until", metavar="TIME", help="stop here")
    add("--force", action="store_true", help="replace files in --out that are not an import's")
    add_json(parser)


def _add_sacct_flags(parser: ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = HOW_TO_DUMP, RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--partition", metavar="A,B", help="only the jobs of these partitions")
    add("--eligible", action="store_true", help="count waits from when jobs became eligible")
    meaning = "whether 01/02/2026 has its day or month first, if no other date shows that"
    add("--dates", choices=("dmy", "mdy"), help=meaning)
    add_columns(parser, "JobID=id,Account=project")


def run_import(args: Namespace) -> None:
    options = _options(args)
    _check_replaceable(args)
    if args.source == "journal":
        imported = asyncio.run(import_journal(args, args.out, options))
    else:
        read = sacct.read_sacct if args.source == "sacct" else swf.read_swf
        imported = write_import(read(args.file, options), args.out, options)
    print_result(imported, args.json, partial(_print_imported, out=args.out))


def _options(args: Namespace) -> ImportOptions:
    return ImportOptions(
        hosts=args.hosts,
        host_gpus=args.host_gpus,
        min_runtime=None if args.min_runtime is None else parse_duration(args.min_runtime),
        budget_by=args.budget_by,
        since=_time(args.since),
        until=_time(args.until),
        partitions=tuple(map(str.strip, args.partition.split(","))) if args.partition else (),
        eligible=args.eligible,
        dates=args.dates,
        columns=args.columns,
    )


def _time(text: str | None) -> Millis | None:
    return None if text is None else parse_time(text)


def _check_replaceable(args: Namespace) -> None:
    existing = [args.out / name for name in FILES if (args.out / name).exists()]
    if args.file and args.file.exists() and any(map(args.file.samefile, existing)):
        raise BadInput(f"the import would replace {args.file}. Name another folder with --out.")
    if 0 < len(existing) < len(FILES) and not args.force:  # All of them means an earlier import.
        raise BadInput(f"{existing[0]} exists. Name another folder, or add --force.")


async def import_journal(args: Namespace, out: Path, options: ImportOptions) -> ImportSummary:
    async with open_chain(args, "reading") as chain:
        history = await journal.read_journal(chain, options)
    return write_import(history, out, options)


def _print_imported(imported: ImportSummary, out: Path) -> None:
    print(
        f"Imported {plural(imported.jobs, 'job')} of {plural(imported.users, 'user')}, "
        f"over {format_elapsed(imported.end - imported.start)} from {format_time(imported.start)}."
    )
    print(
        f"The cluster has {plural(imported.budgets, 'budget')} and "
        f"{plural(imported.hosts, 'host')} with {plural(imported.gpus, 'GPU')} in all, "
        f"which these jobs fill to {imported.load:.0%}. If yours differs, give --hosts and "
        "--host-gpus."
    )
    for line in imported.notes:
        print(line)
    for heading, counts in ((">SKIPPED", imported.skipped), (">ADJUSTED", imported.adjusted)):
        if counts:
            print()
            rows = ((f"{each.count:,}", f"{each.reason} (first: {each.first})") for each in counts)
            print_table((heading, "WHY"), rows)
    cluster, trace, results = (shlex.quote(str(out / name)) for name in (*FILES[:2], "out"))
    print()
    print_line(f"Next: tenure compare {cluster} {trace} --out {results}")
