"""`tenure stability`: tests whether a policy starves any width of job, in one case or a grid."""

from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.output.stability import print_checks, print_results
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.simulator import out_folder
from tenure.services.simulator.baselines.simulation import Match
from tenure.services.simulator.stability import cell as c
from tenure.services.simulator.stability.cell_runs import run_in_parallel
from tenure.services.simulator.stability.map_page import render_map
from tenure.services.simulator.stability.model import MODEL_POLICIES
from tenure.services.simulator.stability.predictions import check, open_sealed, seal_predictions
from tenure.services.simulator.stability.study import Case, CaseResult, survey
from tenure.services.simulator.trial import POLICIES, TENURE, as_json

FILES = ("stability.json", "map.html")
NUMBERS = {
    "jobs": (int, "jobs for each seed"),
    "seeds": (int, "seeds to average over"),
    "first_seed": (int, "the first seed"),
    "sigma": (float, "lognormal error of the estimates that easy, srpt and server-filling get"),
    "restart_cost": (float, "how long a restarted job takes to resume, in mean durations"),
    "shape": (float, "sigma of lognormal durations, or alpha of Pareto ones"),
}
CELL_FLAGS = (*NUMBERS, "match", "durations")
CASE_FLAGS = (*CELL_FLAGS, "theta", "load", "policy", "widths", "grid")


def configure_stability(parser: ArgumentParser) -> None:
    add, default = parser.add_argument, c.Cell()
    several = partial(add, nargs="+", action="extend", metavar="N", type=float)
    meaning = "how likely a job width is, relative to the width that is half of it"
    several("--theta", help=f"{meaning} (default {default.theta})")
    several("--load", help=f"submitted work, as a fraction of capacity (default {default.load})")
    meaning = f"{', '.join(POLICIES)} (default {TENURE})"
    several("--policy", metavar="NAME", type=str, choices=POLICIES, help=meaning)
    add("--grid", action="store_true", default=None, help="run every theta, load and policy")
    for name, (kind, meaning) in NUMBERS.items():
        meaning += f" (default {getattr(default, name)})"
        add(_flag(name), metavar="N", type=kind, help=meaning)
    meaning = "whether the median or the mean of --sigma's error is 1 (default median)"
    add("--match", choices=get_args(Match), help=meaning)
    add("--durations", choices=get_args(c.Durations), help="all have mean 1 (default exponential)")
    add("--widths", metavar="trace.csv", type=Path, help="take the widths from this trace")
    meaning = "add the verdict rule to this file and print its hash or, with --hash, test it"
    add("--predictions", metavar="FILE", type=Path, help=meaning)
    add("--hash", metavar="SHA256", help="the hash that --predictions printed")
    add("--parallel", metavar="N", type=int, help="processes (default: one for each core)")
    add("--out", metavar="DIR", type=Path, help=f"receives {' and '.join(FILES)}")
    add_json(parser, "print an object for one cell and one policy, or else a list")


def run_stability(args: Namespace) -> None:
    if args.parallel is not None and args.parallel < 1:
        raise BadInput(f"--parallel is {args.parallel}. Use 1 or more.")
    if args.predictions:
        _check_predictions(args)
    elif args.hash is not None:
        raise BadInput("--hash has nothing to check. Add --predictions and the sealed file.")
    else:
        _run_cases(args)


def _run_cases(args: Namespace) -> None:
    cases = _cases(args)
    if args.out:
        out_folder.prepare(args.out, FILES)
    results = _survey(cases, args)
    if args.json:
        print_json(results[0] if len(results) == 1 else results)
    else:
        print_results(results)
    if args.out:
        with out_folder.writing_to(args.out):
            (args.out / "stability.json").write_bytes(as_json(results))
            (args.out / "map.html").write_text(render_map(results), encoding="utf-8")
        note(f"The map is {args.out / 'map.html'}")


def _check_predictions(args: Namespace) -> None:
    for name in (*CASE_FLAGS, "out"):
        if getattr(args, name) is not None:
            raise BadInput(f"--predictions runs what its file says. Leave out {_flag(name)}.")
    if args.hash is None:
        sealed = seal_predictions(args.predictions)
        print(f'{{"hash":"{sealed.hash}"}}' if args.json else sealed.hash)
        note(
            f"Nothing was run. {args.predictions} now records the verdict rule. "
            "Publish this hash, then give it as --hash to check the file."
        )
        return
    sealed = open_sealed(args.predictions, args.hash.strip().lower())
    results = _survey([each.case for each in sealed.predictions], args)
    checks = list(check(sealed.predictions, results))
    if args.json:
        print_json({"hash": sealed.hash, "rule": sealed.rule, "checks": checks, "results": results})
    else:
        print_checks(checks, results)
        note(f"Verdicts follow version {sealed.rule['version']} of the rule, as sealed.")
    if failed := sum(not each.holds for each in checks):
        raise TenureError(f"{failed} of {plural(len(checks), 'claim')} did not hold.")


def _cases(args: Namespace) -> list[Case]:
    if args.widths and args.theta:
        raise BadInput("--widths and --theta both set the widths. Keep one.")
    if args.shape is not None and args.durations not in c.SHAPES:
        raise BadInput(
            "exponential durations have no --shape. Add --durations lognormal or pareto."
        )
    settings = {name: value for name in CELL_FLAGS if (value := getattr(args, name)) is not None}
    mix, default = c.read_mix(args.widths) if args.widths else (), c.Cell()
    thetas = args.theta or (c.STUDY_THETAS if args.grid and not mix else [default.theta])
    loads = args.load or (c.STUDY_LOADS if args.grid else [default.load])
    policies = args.policy or (MODEL_POLICIES if args.grid else [TENURE])
    cases = (
        Case(policy, c.Cell(theta=theta, load=load, widths=mix, **settings))
        for load, theta, policy in product(loads, thetas, policies)
    )
    return list(dict.fromkeys(cases))


def _survey(cases: list[Case], args: Namespace) -> list[CaseResult]:
    return survey(cases, partial(run_in_parallel, processes=args.parallel))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
