"""`tenure decisions`: what the scheduler decided, one a line, from the first on."""

import sys
from argparse import ArgumentParser, Namespace

from tenure.schemas import decisions as d
from tenure.schemas.decision_json import as_json
from tenure.schemas.frozen import snake_case
from tenure.schemas.units import first_few, seconds
from tenure.services.cli.charter_phrases import charter_subject
from tenure.services.cli.flags import add_json, connect, job_id
from tenure.services.cli.phrases import clock
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import plain

KIND_WIDTH = 11  # All but the rarest fit.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="go on as more are made")
    parser.add_argument("--job", type=job_id, metavar="ID", help="only those about this job")
    add_json(parser, "print one JSON object a line")


def run(args: Namespace) -> None:
    client = connect(patient=args.follow)
    job = args.job and client.job(args.job).id
    for published in client.decisions(job=job, follow=args.follow):
        if args.json:
            print_json(as_json(published))
        else:
            print(plain(_line(published)))
        if args.follow:
            sys.stdout.flush()


def _line(published: d.Published) -> str:
    decision = published.decision
    kind, subject = snake_case(type(decision).__name__), _subject(decision)
    about = ": ".join(filter(None, (subject, decision.reason)))
    return f"{clock(seconds(published.time))}  {kind:<{KIND_WIDTH}}  {about}"


def _subject(decision: d.Decision) -> str:
    match decision:
        case d.Place(job=job, members=members) | d.Reserve(job=job, members=members):
            return f"job {job} on {first_few([member.host for member in members])}"
        case d.Admit() | d.LetIn() if len(jobs := d.jobs_of(decision)) > 1:
            return f"jobs {jobs[0]} to {jobs[-1]}"
        case d.CallPerson(number=number) | d.EndCall(number=number):
            return f"call {number}"
        case d.TellOwner(number=number, job=job, news=news):
            return f"call {number}, job {job} {news}"
        case d.Grow(number=number, pool=pool, tier=tier, hosts=hosts):
            return f"order {number}, {first_few(hosts)} in tier {tier} of {pool}"
        case d.Shrink(number=number, pool=pool, tier=tier, host=host):
            return f"order {number}, {host} in tier {tier} of {pool}"
        case d.EndOrder(number=number):
            return f"order {number}"
        case d.PauseTier(pool=pool, tier=tier, until=until):
            return f"tier {tier} of {pool}, until {clock(seconds(until))}"
        case d.SeedUsage(pool=pool):
            return f"pool {pool}"
    if isinstance(decision, d.AboutCharter):
        return charter_subject(decision)
    if isinstance(decision, d.AboutHost):
        return d.host_of(decision)
    id = getattr(decision, "job", None)
    return "" if id is None else f"job {id}"
