"""`tenure compare`: runs one trace under several policies or configurations, side by side."""

import asyncio
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.wording import printable
from tenure.services.cli.commands.arguments import add_json, positive_int
from tenure.services.cli.commands.runtime_flags import add_storage_flags
from tenure.services.cli.commands.simulation import inputs
from tenure.services.cli.output.terminal import note, print_line
from tenure.services.simulator import out_folder
from tenure.services.simulator.comparison import Comparison, Variant, what_if
from tenure.services.simulator.faults import read_faults
from tenure.services.simulator.parallel import Simulation, run_all
from tenure.services.simulator.progress import ProgressOfMany
from tenure.services.simulator.report import sentences, tables
from tenure.services.simulator.report.page import write_page
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.trial import FILES, POLICIES, TENURE, Conditions, as_json, run_trial

OUTPUT_FILES = ("summary.json", "report.html")
LIVE_JOURNAL = ""  # the value of --journal when it names no file
IMPORT_FOLDER = "journal.imported"  # It cannot clash: no trial's folder has a dot in its name.


def configure_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cluster", metavar="cluster.toml", type=Path, nargs="?", help="the hosts and budgets")
    add("trace", metavar="trace.csv", type=Path, nargs="?", help="the jobs")
    meaning = "where to write report.html, summary.json and a folder for each simulation"
    add("--out", metavar="DIR", type=Path, required=True, help=meaning)
    meaning = f"any of {', '.join(POLICIES)} (default: all; with --what-if or --config, {TENURE})"
    add("--policy", metavar="A,B", type=_policies, action="extend", default=[], help=meaning)
    meaning = "also try a budget with more or less share: vision=+10%%. May be repeated"
    add("--what-if", metavar="BUDGET=+N%", action="append", default=[], help=meaning)
    meaning = "also try this cluster file. May be repeated"
    add("--config", metavar="FILE", type=Path, action="append", default=[], help=meaning)
    meaning = "how many simulations run at once (default: one for each core)"
    add("--parallel", metavar="N", type=positive_int, help=meaning)
    add_json(parser, "print summary.json, and nothing else")
    meaning = "take the cluster and the jobs from the journal: the live one, or an archive"
    add("--journal", metavar="FILE", nargs="?", const=LIVE_JOURNAL, help=meaning)
    add("--since", metavar="TIME", help="start the journal here: 2026-03-01 or '30d ago'")
    add_storage_flags(parser)
    inputs.add_conditions(parser)


def run_compare(args: Namespace) -> None:
    _check_source(args)
    out_folder.prepare(args.out, OUTPUT_FILES)
    if args.journal is not None:
        _import_journal(args)
    cluster = inputs.read_cluster(args.cluster)
    variants = _variants(args, cluster)
    policies = dict.fromkeys(args.policy or _default_policies(variants))
    comparison = Comparison(list(policies), variants)
    for trial in comparison.trials:
        trial.check()
    conditions = inputs.read_conditions(args, cluster)
    real = inputs.as_it_happened(args.trace, cluster, conditions)
    title = "the journal" if args.journal is not None else inputs.title_of(args.trace)
    summaries = _simulate(comparison, conditions, args, title)
    findings = list(comparison.findings(summaries))
    write_page(args.out, title, summaries + real, findings)
    with out_folder.writing_to(args.out):
        (args.out / "summary.json").write_bytes(as_json(summaries + real))
    if args.json:
        sys.stdout.buffer.write(as_json(summaries + real))
    else:
        _print_comparison(summaries, real, findings, args)


def _check_source(args: Namespace) -> None:
    if args.journal is not None and args.cluster:
        raise BadInput("--journal gives the cluster and the jobs. Leave out the two files.")
    if args.journal is None and not args.trace:
        raise BadInput(
            "there is nothing to compare. Give cluster.toml and trace.csv, or --journal."
        )
    if args.journal is None and args.since:
        raise BadInput(
            "--since goes with --journal. To cut another history, import it with --since."
        )


def _import_journal(args: Namespace) -> None:
    from tenure.services.audit.past import parse_time  # Only --journal needs these.
    from tenure.services.cli.commands.simulation.importing import import_journal
    from tenure.services.importer.options import ImportOptions

    options = ImportOptions(since=parse_time(args.since) if args.since else None)
    folder = args.out / IMPORT_FOLDER
    args.file = None if args.journal == LIVE_JOURNAL else Path(args.journal)
    for each in asyncio.run(import_journal(args, folder, options)).skipped:
        note(f"Skipped {each.count:,}: {each.reason}")
    args.cluster, args.trace = folder / "cluster.toml", folder / "trace.csv"


def _default_policies(variants: list[Variant]) -> tuple[str, ...]:
    if len(variants) > 1:
        return (TENURE,)
    if not variants[0].cluster.hosts:
        note("The baselines are left out: they cannot grow a tier, and there are no [[hosts]].")
        return (TENURE,)
    return POLICIES


def _variants(args: Namespace, cluster: ClusterFile) -> list[Variant]:
    others = [Variant(str(path), inputs.read_cluster(path)) for path in args.config]
    for other in others if args.faults else ():
        read_faults(args.faults, other.cluster)  # This checks that it has the hosts that fail.
    return [Variant("", cluster), *(what_if(cluster, each) for each in args.what_if), *others]


def _simulate(
    comparison: Comparison, conditions: Conditions, args: Namespace, title: str
) -> list[Summary]:
    trials, folders = comparison.trials, comparison.folders(args.out)
    for folder in folders:
        out_folder.prepare(folder, FILES)
    labels = [printable(trial.label) for trial in trials]
    simulations = [
        Simulation(trial.label, partial(run_trial, trial, conditions, folder))
        for trial, folder in zip(trials, folders, strict=True)
    ]
    with ProgressOfMany(labels, len(conditions.jobs()), sys.stderr) as progress:
        summaries = run_all(simulations, args.parallel, progress.update)
    for folder, summary in zip(folders, summaries, strict=True):
        write_page(folder, title, [summary])
    return summaries


def _print_comparison(
    summaries: list[Summary], real: list[Summary], findings: list[str], args: Namespace
) -> None:
    print(*sentences.shared_overview(summaries[0]), end="\n\n")
    inputs.print_scores(tables.side_by_side(summaries + real), text_columns=2)
    print("\nIn brackets is the figure of the worst budget, class or width.")
    print("For occupancy it is the goodput, and for preemptions the GPU time at risk.")
    troubled = (s for s in summaries + real if s.verdict in sentences.TROUBLE)
    for line in (
        *(f"{s.label} is {s.verdict}: {s.starvation.sentence}" for s in troubled),
        *sentences.shared_notes(summaries),
        *findings,
        *inputs.horizon_hints(args, summaries),
        f"The report is {args.out / 'report.html'}",
    ):
        print_line(line)


def _policies(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in POLICIES]:
        raise ArgumentTypeError(f"{unknown[0]!r} is not a policy. Use {', '.join(POLICIES)}.")
    return names
