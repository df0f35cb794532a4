"""Runs many seeds of the fault simulation: python -m tests.faults --seeds 10000"""

import argparse
import gc
import hashlib
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

from tests.faults.bugs import BUGS, planted
from tests.faults.simulation import simulate

SEEDS_PER_PROGRESS_LINE = 1000
SEEDS_PER_BATCH = 10


def main():
    options = _options()
    gc.freeze()  # Otherwise each collection would scan every imported module.
    seeds = range(options.first, options.first + options.seeds)
    one, began = partial(_simulate, options.bug, options.trace), time.monotonic()
    if options.parallel == 1:
        failures = _report(map(one, seeds), options.bug)
    else:
        with multiprocessing.Pool(options.parallel) as pool:
            failures = _report(pool.imap(one, seeds, SEEDS_PER_BATCH), options.bug)
    print(
        f"seeds {seeds[0]} to {seeds[-1]}: {len(seeds) - failures:,} passed, {failures:,} failed, "
        f"in {time.monotonic() - began:.1f} s"
    )
    return 1 if failures else 0


def _options():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument(
        "--seeds", type=_at_least(1), default=100, metavar="N", help="how many (100)"
    )
    parser.add_argument(
        "--from", type=_at_least(0), default=0, dest="first", metavar="S", help="first"
    )
    parser.add_argument(
        "--parallel", type=_at_least(1), default=1, metavar="P", help="processes (1)"
    )
    parser.add_argument("--trace", action="store_true", help="print every fault, step and launch")
    parser.add_argument("--bug", choices=BUGS, help="plant this bug first")
    options = parser.parse_args()
    if options.trace and options.parallel > 1:
        parser.error("the traces of several processes would mix. Leave out --parallel.")
    return options


def _at_least(least):
    def number(text):
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more.")
        return int(text)

    return number


def _simulate(bug, trace, seed):
    began = time.process_time()
    with planted(bug):
        return simulate(seed, print if trace else None), time.process_time() - began


def _report(results, bug):
    times, seeds_with, totals, journals = Counter(), Counter(), Counter(), hashlib.sha256()
    for done, (result, cpu_seconds) in enumerate(results, 1):
        times.update(result.counts)
        seeds_with.update(result.counts.keys())
        totals.update(steps=result.steps, seconds=result.seconds, cpu=cpu_seconds)
        journals.update(result.head.encode())
        if result.failure:
            totals["failures"] += 1
            print(result.failure_message + (f" --bug {bug}" if bug else ""), flush=True)
        if done % SEEDS_PER_PROGRESS_LINE == 0:
            print(f"{done:,} seeds, {totals['failures']:,} failed", file=sys.stderr)
    print(f"{'what happened':30}{'times':>10}{'seeds':>7}")
    for kind in sorted(times, key=lambda kind: (kind.startswith("decided"), kind.lower())):
        print(f"{kind:30}{times[kind]:>10,}{seeds_with[kind] / done:>7.1%}")
    print(
        f"{totals['steps']:,} steps in {totals['seconds'] / 3600:,.1f} simulated hours, "
        f"{1000 * totals['cpu'] / done:.0f} ms of CPU a seed\n"
        f"digest of the journals: {journals.hexdigest()[:16]}"
    )
    return totals["failures"]


if __name__ == "__main__":
    sys.exit(main())
