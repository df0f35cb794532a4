"""`tenure workload`: write a synthetic lab for `tenure simulate`."""

import argparse
import shlex
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.units import plural
from tenure.services.simulator import out_folder
from tenure.services.simulator.workload import GPUS_PER_HOST, RECIPE, Lab, check, write_lab

FILES = ("cluster.toml", "trace.csv")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", type=Path, help=f"gets {', '.join(FILES)}, {RECIPE}")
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
    check(lab)
    out_folder.prepare(args.dir, (*FILES, RECIPE))
    for name in (*FILES, RECIPE):
        if (args.dir / name).exists() and not args.force:
            raise BadInput(f"{args.dir / name} exists. Name another folder, or add --force.")
    with out_folder.writing_to(args.dir):
        jobs = write_lab(lab, args.dir)
    cluster, trace, out = (shlex.quote(str(args.dir / name)) for name in (*FILES, "out"))
    print(f"Wrote {plural(jobs, 'job')} for {lab.capacity:,} GPUs over {plural(lab.days, 'day')}.")
    print(f"Next: tenure simulate {cluster} {trace} --out {out} --stop-delay 30 --restart-cost 120")
