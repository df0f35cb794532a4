"""`tenure simulate` runs a trace through the scheduler. `tenure workload` writes one to run."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.wording import plural, printable
from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.commands.simulation import inputs
from tenure.services.cli.output.tables import print_fields
from tenure.services.cli.output.terminal import print_line
from tenure.services.simulator import out_folder
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.report import sentences, tables
from tenure.services.simulator.report.page import write_page
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.trial import FILES, POLICIES, TENURE, Trial, as_json, run_trial
from tenure.services.simulator.workload import GPUS_PER_HOST, RECIPE, Lab, check, write_lab

WORKLOAD_FILES = ("cluster.toml", "trace.csv")


def configure_simulate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cluster", metavar="cluster.toml", type=Path, help="the hosts, budgets and policy")
    add("trace", metavar="trace.csv", type=Path, help="the jobs; `tenure workload` writes both")
    add("--out", metavar="DIR", type=Path, required=True, help=f"receives {', '.join(FILES)}")
    meaning = f"{TENURE} (the default), or a baseline: {', '.join(POLICIES[1:])}"
    add("--policy", metavar="NAME", choices=POLICIES, default=TENURE, help=meaning)
    add_json(parser, "print summary.json, and nothing else")
    inputs.add_conditions(parser)


def run_simulate(args: Namespace) -> None:
    cluster = inputs.read_cluster(args.cluster)
    trial = Trial(args.policy, args.policy, cluster)
    trial.check()
    conditions = inputs.read_conditions(args, cluster)
    real = inputs.as_it_happened(args.trace, cluster, conditions)
    out_folder.prepare(args.out, FILES)
    with Progress(len(conditions.jobs()), sys.stderr) as progress:
        summary = run_trial(trial, conditions, args.out, progress.update)
    write_page(args.out, inputs.title_of(args.trace), [summary, *real])
    if args.json:
        sys.stdout.buffer.write(as_json(summary))
    else:
        _print_summary(summary, real, args)
    if summary.stuck:
        raise _stuck_error(summary)


def _print_summary(summary: Summary, real: list[Summary], args: Namespace) -> None:
    print(*sentences.overview(summary), sep="\n")
    print(printable(f"Verdict: {summary.verdict}. {summary.starvation.sentence}"), end="\n\n")
    print_fields(*((name, f"{value} ({more})") for name, value, more in tables.headlines(summary)))
    for each in (summary, *real):
        print(f"\n{each.label.capitalize()}:\n" if each in real else "\n", end="")
        inputs.print_scores(tables.by_width(each))
    for table in (tables.by_pool(summary), tables.by_tier(summary)):
        if table.rows:
            print()
            inputs.print_scores(table)
    print()
    for line in (*sentences.notes(summary), *inputs.horizon_hints(args, [summary])):
        print_line(line)
    print_line(f"The report is {args.out / 'report.html'}")


def _stuck_error(summary: Summary) -> TenureError:
    remedy = "Check that its budget has a weight and that enough hosts have its shape"
    if summary.restart_cost:
        remedy += ", and that --restart-cost is shorter than its minimum runtime"
    if summary.gpu_hours.lost:
        remedy += ". Long jobs that lose their work may also take turns for ever"
    why = f"{summary.why_stuck} " if summary.why_stuck else ""
    return TenureError(
        f"{plural(len(summary.stuck), 'job')} can never start or never get work done, so the "
        f"simulation stopped. summary.json lists them under `stuck`; the first is "
        f"{summary.stuck[0][:40]!r}. {why}{remedy}."
    )


def configure_workload(parser: ArgumentParser) -> None:
    add, files = parser.add_argument, ", ".join((*WORKLOAD_FILES, RECIPE))
    add("dir", metavar="DIR", type=Path, help=f"receives {files}")
    for name, meaning in (
        ("hosts", f"hosts of {GPUS_PER_HOST} GPUs"),
        ("days", "days of submissions"),
        ("load", "budgeted work, as a fraction of capacity"),
        ("seed", "the same seed gives the same files"),
    ):
        default = getattr(Lab(), name)
        meaning += f" (default {default})"
        add(f"--{name}", metavar="N", type=type(default), default=default, help=meaning)
    add("--force", action="store_true", help="replace existing files")


def run_workload(args: Namespace) -> None:
    lab = Lab(args.hosts, args.days, args.load, args.seed)
    check(lab)
    out_folder.prepare(args.dir, (*WORKLOAD_FILES, RECIPE))
    for name in (*WORKLOAD_FILES, RECIPE):
        if (args.dir / name).exists() and not args.force:
            raise BadInput(f"{args.dir / name} exists. Name another folder, or add --force.")
    with out_folder.writing_to(args.dir):
        jobs = write_lab(lab, args.dir)
    cluster, trace, out = (shlex.quote(str(args.dir / name)) for name in (*WORKLOAD_FILES, "out"))
    print(f"Wrote {plural(jobs, 'job')} for {lab.capacity:,} GPUs over {plural(lab.days, 'day')}.")
    print(f"Next: tenure simulate {cluster} {trace} --out {out} --stop-delay 30 --restart-cost 120")
