"""`tenure reclaim`: passes on a provider's notice that it takes hosts back."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.schemas.cluster_views import NoticeView
from tenure.schemas.units import plural
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect, duration
from tenure.services.cli.phrases import deadline


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "Every run there is preempted at once, protected or not."
    parser.add_argument("hosts", nargs="+", metavar="HOST")
    parser.add_argument(
        "--notice",
        type=duration,
        required=True,
        metavar="D",
        help="how long until it is gone, such as 2m",
    )
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.hosts, partial(connect().reclaim, notice=args.notice), _outcome, args.json)


def _outcome(notice: NoticeView) -> str:
    goes = "is gone" if notice.until is None else f"goes by {deadline(notice.until)}"
    return f"{notice.host} {goes}: {plural(len(notice.jobs), 'job')} had to leave it"
