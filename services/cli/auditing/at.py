"""`tenure audit at`: the hosts, jobs and budgets as they stood at a past moment."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobSummary
from tenure.schemas.cluster_views import BudgetView, HostView
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import first_few, seconds
from tenure.services.api.budgets.views import budget_views
from tenure.services.api.hosts.views import host_view
from tenure.services.api.jobs.views import Views
from tenure.services.audit.chain import up_to
from tenure.services.audit.moments import iso_time, parse_time
from tenure.services.audit.past import Past, cluster_at
from tenure.services.cli.auditing import source
from tenure.services.cli.cluster_tables import print_budgets, print_hosts
from tenure.services.cli.phrases import host_and_gpus, situation
from tenure.services.cli.tables import print_json, print_table


class Moment(Frozen, frozen=True):
    """The cluster after `step`, whose hash is `head`. `held` is each running job's GPUs by host."""

    time: float
    step: int
    head: str
    hosts: list[HostView]
    jobs: list[JobSummary]
    held: dict[int, dict[str, tuple[int, ...]]]
    budgets: list[BudgetView]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "time",
        nargs="*",
        metavar="TIME",
        help="2026-03-01T14:30 (local unless it has a zone), a Unix time, 2h ago, or now",
    )
    source.add_step(parser, "just after this step, and not at a time")
    source.add_flags(parser)


async def run(args: Namespace) -> None:
    if bool(args.time) == bool(args.step):
        raise BadInput("give either a time or --step, as in `tenure audit at 2h ago`.")
    when = parse_time(" ".join(args.time)) if args.time else None
    async with source.opened_chain(args, "reading") as chain:
        past = await cluster_at(up_to(chain, args.step) if args.step else chain, when)
    moment = _moment(past)
    if args.json:
        print_json(moment)
    else:
        print(f"At {iso_time(past.time)}, after step {moment.step}:")
        _print(moment)


def _moment(past: Past) -> Moment:
    cluster, views = past.cluster, Views(past.cluster, past.time)
    return Moment(
        time=seconds(past.time),
        step=past.head.step,
        head=past.head.hash,
        hosts=[host_view(cluster, name, past.time) for name in cluster.hosts],
        jobs=[views.summary(job) for job in cluster.live.values()],
        held={
            job.id: {member.host: member.gpus for member in job.run.members}
            for job in cluster.live.values()
            if job.run is not None
        },
        budgets=budget_views(cluster, past.time),
    )


def _print(moment: Moment) -> None:
    print()
    if moment.hosts:
        print_hosts(moment.hosts)
    else:
        print("No host had joined.")
    print()
    if moment.jobs:
        headings = (">ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", "WHERE, OR WHY NOT")
        print_table(headings, (_row(job, moment.held.get(job.id)) for job in moment.jobs))
    else:
        print("No job was running or waiting.")
    print()
    print_budgets(moment.budgets)


def _row(job: JobSummary, held: dict[str, tuple[int, ...]] | None) -> tuple[object, ...]:
    where = first_few([host_and_gpus(*each) for each in held.items()]) if held else situation(job)
    return job.id, job.name or None, job.user, job.budget, job.gpus, job.state, where
