"""`tenure workload`: write a synthetic lab for `tenure simulate`."""

import argparse
import shlex
from pathlib import Path

from tenure.schemas.cluster_file import MAX_HOSTS
from tenure.schemas.errors import BadInput
from tenure.schemas.units import plural
from tenure.services.simulator import out_folder
from tenure.services.simulator.workload import GPUS_PER_HOST, Lab, write_lab

MAX_DAYS = 3650
MIN_LOAD, MAX_LOAD = 0.01, 100
MAX_HOST_DAYS = 1_000_000  # at a load of 1; about 15 million jobs
FILES = ("cluster.toml", "trace.csv")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", type=Path, help="gets cluster.toml and trace.csv")
    for name, meaning in (
        ("hosts", f"hosts of {GPUS_PER_HOST} GPUs"),
        ("days", "days of submissions"),
        ("load", "budgeted work over capacity"),
        ("seed", "the same seed gives the same files"),
    ):
        default = getattr(Lab(), name)
        meaning += f" (default {default})"
        parser.add_argument(
            f"--{name}", metavar="N", type=type(default), default=default, help=meaning
        )
    parser.add_argument("--force", action="store_true", help="replace files that are there")


def run(args: argparse.Namespace) -> None:
    lab = Lab(args.hosts, args.days, args.load, args.seed)
    _check(lab)
    out_folder.prepare(args.dir, FILES)
    for name in FILES:
        if (args.dir / name).exists() and not args.force:
            raise BadInput(f"{args.dir / name} exists. Name another folder, or add --force.")
    with out_folder.writing_to(args.dir):
        jobs = write_lab(lab, args.dir)
    cluster, trace, out = (shlex.quote(str(args.dir / name)) for name in (*FILES, "out"))
    print(f"Wrote {plural(jobs, 'job')} for {lab.capacity:,} GPUs over {plural(lab.days, 'day')}.")
    print(f"Next: tenure simulate {cluster} {trace} --out {out} --stop-delay 30 --restart-cost 120")


def _check(lab: Lab) -> None:
    for flag, value, least, most in (
        ("--hosts", lab.hosts, 1, MAX_HOSTS),
        ("--days", lab.days, 1, MAX_DAYS),
        ("--load", lab.load, MIN_LOAD, MAX_LOAD),
    ):
        if not least <= value <= most:
            raise BadInput(f"{flag} {value} is out of range. Use {least} to {most:,}.")
    if lab.hosts * lab.days * max(lab.load, 1) > MAX_HOST_DAYS:
        raise BadInput(
            "a lab this large would not fit in memory. "
            f"Keep --hosts times --days times --load under {MAX_HOST_DAYS:,}."
        )
