"""`tenure simulate`: run a trace through the scheduler, and write and score the schedule."""

import argparse
import sys
from pathlib import Path

import msgspec

from tenure.schemas.cluster_file import read_cluster_file
from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.units import parse_duration, plural
from tenure.services.cli.flags import add_json, duration
from tenure.services.cli.tables import print_fields, print_table
from tenure.services.cli.terminal import plain
from tenure.services.simulator import out_folder, report
from tenure.services.simulator.engine import simulate
from tenure.services.simulator.faults import read_faults
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.schedule_files import write_schedule
from tenure.services.simulator.summary import Summary, summarize
from tenure.services.simulator.trace import read_trace

POLICIES = ("tenure",)
FILES = ("runs.csv", "promises.csv", "summary.json", "report.html")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cluster", metavar="cluster.toml", type=Path, help="the hosts, budgets and policy")
    add("trace", metavar="trace.csv", type=Path, help="the jobs; `tenure workload` writes both")
    add("--out", metavar="DIR", type=Path, required=True, help=f"gets {', '.join(FILES)}")
    for flag, meaning in (
        ("--stop-delay", "the time that a preempted run takes to leave; it replaces the grace"),
        ("--restart-cost", "the time that each later run of a job spends before it works"),
    ):
        add(flag, metavar="D", type=duration, default=0, help=f"{meaning} (default 0)")
    add("--policy", choices=POLICIES, default=POLICIES[0], help="the scheduling policy")
    add("--faults", metavar="faults.csv", type=Path, help="hosts that degrade or die, and when")
    add_json(parser, "print summary.json, and nothing else")


def run(args: argparse.Namespace) -> None:
    cluster, trace = read_cluster_file(args.cluster), read_trace(args.trace)
    if not cluster.hosts:
        raise BadInput(
            f"{args.cluster} has no hosts to simulate. "
            'Add [[hosts]] and, on lines below it, name = "h100", count = 4 and gpus = 8.'
        )
    faults = read_faults(args.faults, cluster.hosts) if args.faults else ()
    out_folder.prepare(args.out, FILES)
    with Progress(len(trace), sys.stderr) as progress:
        costs = Costs(parse_duration(args.stop_delay), parse_duration(args.restart_cost))
        schedule = simulate(cluster, trace, costs, progress.update, faults)
    summary = summarize(cluster, schedule, args.policy)
    as_json = msgspec.json.format(msgspec.json.encode(summary)) + b"\n"
    page = report.render_page(summary, args.trace.name)
    with out_folder.writing_to(args.out):
        write_schedule(schedule, args.out)
        (args.out / "summary.json").write_bytes(as_json)
        (args.out / "report.html").write_text(page, encoding="utf-8", errors="replace")
    if args.json:
        sys.stdout.buffer.write(as_json)
    else:
        _show(summary, args.out)
    if summary.stuck:
        raise _stuck(summary)


def _show(summary: Summary, out: Path) -> None:
    print(*report.overview(summary), sep="\n", end="\n\n")
    print_fields(*((name, f"{value} ({more})") for name, value, more in report.headlines(summary)))
    print()
    (first, *figures), rows = report.by_width(summary)
    print_table([first.upper(), *(f">{heading.upper()}" for heading in figures)], rows)
    print()
    for line in (*report.notes(summary), f"The report is {out / 'report.html'}"):
        print(plain(line))


def _stuck(summary: Summary) -> TenureError:
    remedy = "Check that its budget has a weight and that enough hosts have its shape"
    if summary.restart_cost:
        remedy += ", and that --restart-cost is shorter than its minimum runtime"
    return TenureError(
        f"{plural(len(summary.stuck), 'job')} can never start or never get work done, so the "
        f"simulation stopped. summary.json lists them under `stuck`; the first is "
        f"{summary.stuck[0][:40]!r}. {remedy}."
    )
