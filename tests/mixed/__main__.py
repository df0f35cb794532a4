"""Checks many seeds of the mixed lab: python -m tests.mixed --seeds 2000"""

import argparse
import asyncio
import multiprocessing
import sys
import time
import traceback

from tests.mixed.check import check_seed


def failure_of(seed):
    try:
        asyncio.run(check_seed(seed))
    except Exception:
        return f"seed {seed} fails:\n{traceback.format_exc(limit=-4)}"
    return None


def main():
    parser = argparse.ArgumentParser("python -m tests.mixed", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, metavar="N", help="how many (100)")
    parser.add_argument("--from", type=int, default=0, dest="first", metavar="S", help="first")
    parser.add_argument("--parallel", type=int, default=1, metavar="P", help="processes (1)")
    options, began, failed = parser.parse_args(), time.monotonic(), 0
    seeds = range(options.first, options.first + options.seeds)
    with multiprocessing.Pool(options.parallel) as pool:
        for failure in filter(None, pool.imap(failure_of, seeds)):
            failed += 1
            print(failure, flush=True)
    print(f"{len(seeds) - failed:,} passed, {failed:,} failed, in {time.monotonic() - began:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
