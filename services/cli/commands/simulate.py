"""`tenure simulate`: run a trace through the scheduler, and write and score the schedule."""

import argparse
import sys
from pathlib import Path

from tenure.schemas.errors import TenureError
from tenure.schemas.units import plural
from tenure.services.cli import simulating
from tenure.services.cli.flags import add_json
from tenure.services.cli.tables import print_fields
from tenure.services.cli.terminal import plain
from tenure.services.simulator import out_folder
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.report import sentences, tables
from tenure.services.simulator.report.page import write_page
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.trial import FILES, POLICIES, TENURE, Trial, as_json, run_trial


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cluster", metavar="cluster.toml", type=Path, help="the hosts, budgets and policy")
    add("trace", metavar="trace.csv", type=Path, help="the jobs; `tenure workload` writes both")
    add("--out", metavar="DIR", type=Path, required=True, help=f"gets {', '.join(FILES)}")
    meaning = f"{TENURE} (the default), or a baseline: {', '.join(POLICIES[1:])}"
    add("--policy", metavar="NAME", choices=POLICIES, default=TENURE, help=meaning)
    add_json(parser, "print summary.json, and nothing else")
    simulating.add_conditions(parser)


def run(args: argparse.Namespace) -> None:
    cluster = simulating.read_cluster(args.cluster)
    trial = Trial(args.policy, args.policy, cluster)
    trial.check()
    conditions = simulating.read_conditions(args, cluster)
    real = simulating.as_it_happened(args.trace, cluster, conditions)
    out_folder.prepare(args.out, FILES)
    with Progress(len(conditions.jobs()), sys.stderr) as progress:
        summary = run_trial(trial, conditions, args.out, progress.update)
    write_page(args.out, simulating.title_of(args.trace), [summary, *real])
    if args.json:
        sys.stdout.buffer.write(as_json(summary))
    else:
        _show(summary, real, args)
    if summary.stuck:
        raise _stuck(summary)


def _show(summary: Summary, real: list[Summary], args: argparse.Namespace) -> None:
    print(*sentences.overview(summary), sep="\n")
    print(plain(f"Verdict: {summary.verdict}. {summary.starvation.sentence}"), end="\n\n")
    print_fields(*((name, f"{value} ({more})") for name, value, more in tables.headlines(summary)))
    for each in (summary, *real):
        print(f"\n{each.label.capitalize()}:\n" if each in real else "\n", end="")
        simulating.show(tables.by_width(each))
    for table in (tables.by_pool(summary), tables.by_tier(summary)):
        if table.rows:
            print()
            simulating.show(table)
    print()
    for line in (*sentences.notes(summary), *simulating.horizon_hints(args, [summary])):
        print(plain(line))
    print(plain(f"The report is {args.out / 'report.html'}"))


def _stuck(summary: Summary) -> TenureError:
    remedy = "Check that its budget has a weight and that enough hosts have its shape"
    if summary.restart_cost:
        remedy += ", and that --restart-cost is shorter than its minimum runtime"
    if summary.gpu_hours.jobs_without_checkpoints:
        remedy += ". With --lose-work, long jobs may also take turns for ever"
    why = f"{summary.why_stuck} " if summary.why_stuck else ""
    return TenureError(
        f"{plural(len(summary.stuck), 'job')} can never start or never get work done, so the "
        f"simulation stopped. summary.json lists them under `stuck`; the first is "
        f"{summary.stuck[0][:40]!r}. {why}{remedy}."
    )
