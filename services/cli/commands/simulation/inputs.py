"""The flags, input files and tables that `tenure simulate` and `tenure compare` share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import get_args

import msgspec

from tenure.projections.accounting.flow_balance import Stability
from tenure.schemas.config.reading import ClusterFile, read_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format
from tenure.schemas.system.column_names import ColumnNames, parse_column_names
from tenure.schemas.units import parse_duration
from tenure.services.cli.commands.arguments import argument_type, duration
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note
from tenure.services.simulator import history, workload
from tenure.services.simulator.baselines.admission import as_one_pool
from tenure.services.simulator.baselines.simulation import EstimateError, Match
from tenure.services.simulator.faults import FaultPlan, read_faults
from tenure.services.simulator.report.tables import Table
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.scoring.summary import Summary, summarize
from tenure.services.simulator.trace import TraceJob, read_trace
from tenure.services.simulator.trial import Conditions

MAX_SIGMA = 10


def add_columns(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--columns",
        metavar="NAMES",
        type=argument_type(parse_column_names),
        default=ColumnNames(),
        help=f"all of them in order, if the file has no header; or its own names: {example}",
    )


def add_conditions(parser: ArgumentParser) -> None:
    add_columns(parser, "job=id,gpus=gpu_num")
    add = parser.add_argument_group("conditions").add_argument
    for flag, meaning in (
        ("--stop-delay", "how long a preempted run takes to stop, in place of its grace"),
        ("--restart-cost", "how long a restarted job takes to resume its work"),
    ):
        add(flag, metavar="D", type=duration, default=0, help=f"{meaning} (default 0)")
    meaning = "how long a tier's new host takes to join (default 2m)"
    add("--boot-delay", metavar="D", type=duration, default="2m", help=meaning)
    meaning = "hosts that degrade or die, and tiers that run out or take hosts back"
    add("--faults", metavar="faults.csv", type=Path, help=meaning)
    meaning = "the fraction of jobs that lose their work when preempted: 0.2 or 20%% (default 0)"
    add("--lose-work", metavar="PART", type=_fraction, default=0.0, help=meaning)
    meaning = "the other jobs save this often, and not on the signal"
    add("--save-every", metavar="D", type=duration, default=0, help=meaning)
    meaning = "suspend the runs that would lose their work, but for gangs"
    add("--suspend", action="store_true", help=meaning)
    for flag, meaning in (
        ("--dump-time", "how long a suspended run takes to leave (default: the stop delay)"),
        ("--restore-time", "how long it takes to go on (default: the restart cost)"),
    ):
        add(flag, metavar="D", type=duration, help=meaning)
    meaning = "the lognormal error of the durations that a baseline is told (default 0: exact)"
    add("--sigma", metavar="N", type=_sigma, default=0.0, help=meaning)
    meaning = "whether that error's median or its mean is 1 (default median)"
    add("--match", choices=get_args(Match), default="median", help=meaning)
    add("--seed", metavar="N", type=int, default=1, help="for --lose-work and --sigma (default 1)")
    add("--budgeted-only", action="store_true", help="leave out the unallocated jobs")
    meaning = "settle an undecided verdict by running a synthetic lab four times as long"
    add("--second-horizon", action="store_true", help=meaning)


def read_cluster(path: Path) -> ClusterFile:
    if (cluster := read_cluster_file(path)).hosts or _has_tiers(cluster):
        return cluster
    raise BadInput(
        f"{path} has no hosts to simulate. "
        'Add [[hosts]] and, on lines below it, name = "h100", count = 4 and gpus = 8.'
    )


def read_conditions(args: Namespace, cluster: ClusterFile) -> Conditions:
    trace = read_trace(args.trace, args.columns)
    if args.budgeted_only and not any(row.min_runtime for row in trace):
        raise BadInput(f"every job of {args.trace} is unallocated. Leave out --budgeted-only.")
    faults = read_faults(args.faults, cluster) if args.faults else FaultPlan([], [])
    return Conditions(
        trace=trace,
        costs=_costs(args),
        faults=faults.of_hosts,
        tier_faults=faults.of_tiers,
        error=EstimateError(args.sigma, args.match, args.seed),
        lose_work=args.lose_work,
        suspend=args.suspend,
        save_every=parse_duration(args.save_every),
        budgeted_only=args.budgeted_only,
        seed=args.seed,
        lab=_lab_of_trace(args.trace, trace) if args.second_horizon else None,
    )


def as_it_happened(trace: Path, cluster: ClusterFile, conditions: Conditions) -> list[Summary]:
    """The score of the real schedule, if `tenure import` left its history beside the trace."""
    if not (path := trace.with_name(history.FILE)).exists() or path.samefile(trace):
        return []
    if _has_tiers(cluster):
        note(f"{history.FILE} is not scored: it does not say which hosts the tiers had grown.")
        return []
    schedule = history.read_history(path, cluster, conditions.jobs())
    if not schedule.jobs:
        return []
    return [summarize(as_one_pool(cluster), schedule, history.AS_IT_HAPPENED)]


def title_of(trace: Path) -> str:
    """Include the folder's name, since most traces are called trace.csv."""
    return "/".join(trace.resolve().parts[-2:])


def horizon_hints(args: Namespace, summaries: list[Summary]) -> list[str]:
    undecided = any(summary.verdict is Stability.UNDECIDED for summary in summaries)
    if undecided and not args.second_horizon and args.trace.with_name(workload.RECIPE).exists():
        return ["--second-horizon may settle an undecided verdict, at five times the cost."]
    return []


def print_scores(table: Table, text_columns: int = 1) -> None:
    headings = [heading.upper() for heading in table.header]
    print_table([*headings[:text_columns], *(f">{h}" for h in headings[text_columns:])], table.rows)


def _costs(args: Namespace) -> Costs:
    dump = args.stop_delay if args.dump_time is None else args.dump_time
    restore = args.restart_cost if args.restore_time is None else args.restore_time
    times = args.stop_delay, args.restart_cost, args.boot_delay, dump, restore
    return Costs(*map(parse_duration, times))


def _has_tiers(cluster: ClusterFile) -> bool:
    return any(pool.tiers for pool in cluster.config.pools)


def _lab_of_trace(path: Path, trace: list[TraceJob]) -> workload.Lab:
    recipe = path.with_name(workload.RECIPE)
    try:
        lab = Format.RECIPE.read(msgspec.json.decode(recipe.read_bytes()), workload.Lab, recipe)
        workload.check(lab)
    except (OSError, msgspec.DecodeError, BadInput):
        lab = None
    if lab is None or workload.lab_trace(lab) != trace:
        raise BadInput(
            f"--second-horizon cannot make {path} longer. It needs a trace as `tenure workload` "
            f"wrote it, with its {recipe.name} beside it. For a real one, import a longer period."
        )
    return lab


def _fraction(text: str) -> float:
    number = text.strip().removesuffix("%")
    part = _number(number) / (100 if number != text.strip() else 1)
    if not 0 <= part <= 1:
        raise ArgumentTypeError(f"{text!r} is not a fraction. Write 0 to 1, or 0% to 100%.")
    return part


def _sigma(text: str) -> float:
    if not 0 <= (sigma := _number(text)) <= MAX_SIGMA:
        raise ArgumentTypeError(f"{text!r} is not a sigma. Write 0 to {MAX_SIGMA}, such as 0.5.")
    return sigma


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
