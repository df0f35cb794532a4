"""`tenure usage`: the GPU time that jobs, users and budgets held, and what they did with it."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.units import HOUR, MIB, SECOND, plural
from tenure.schemas.usage import DAYS_KEPT, DEFAULT_DAYS, UsageView
from tenure.services.cli.flags import add_json, connect, job_id
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note

HEADINGS = ("OF", "NAME", ">GPU-HOURS", ">LOAD", ">IDLE", ">GPU MEM", ">CPU-HOURS", ">RAM")
GIB = 1024**3


def configure(parser: ArgumentParser) -> None:
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument(
        "--job", type=job_id, metavar="ID", help="a job, array or task, over all runs"
    )
    whose.add_argument("--user", metavar="USER", help="a user, and their largest jobs")
    whose.add_argument("--budget", metavar="B", help="a budget, its subtree and its largest jobs")
    parser.add_argument(
        "--days",
        type=int,
        default=DEFAULT_DAYS,
        metavar="N",
        help=f"sum users and budgets over 1 to {DAYS_KEPT} days (default {DEFAULT_DAYS})",
    )
    add_json(parser)


def run(args: Namespace) -> None:
    views = connect().usage(job=args.job, user=args.user, budget=args.budget, days=args.days)
    if args.json:
        print_json(views)
    elif not any(view.gpu_seconds or view.peak_memory_bytes for view in views):
        of = f" of {views[0].scope} {views[0].name}" if views else ""
        within = "" if args.job else f" in the last {plural(args.days, 'day')}"
        note(f"there is no sample{of}{within}. Running jobs are sampled every [usage] interval.")
    else:
        print_table(HEADINGS, map(_row, views))
        if any(view.gpu_seconds and view.mean_load is None for view in views):
            note("a dash is unknown: pretend GPUs, MIG and runs between two samples give no load.")


def _row(view: UsageView) -> tuple[object, ...]:
    return (
        view.scope,
        view.name,
        _hours(view.gpu_seconds),
        _percent(view.mean_load),
        _percent(view.idle_part),
        _size(view.peak_gpu_memory_bytes),
        _hours(view.cpu_seconds),
        _size(view.peak_memory_bytes),
    )


def _hours(seconds: float) -> str:
    hours = seconds * SECOND / HOUR
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"


def _percent(part: float | None) -> str | None:
    return None if part is None else f"{part:.0%}"


def _size(size: int | None) -> str | None:
    if size is None:
        return None
    return f"{size / MIB:.0f} MiB" if size < GIB else f"{size / GIB:,.1f} GiB"
