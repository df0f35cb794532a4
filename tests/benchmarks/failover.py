"""The failover drill, many times over and in a shuffled order, with each fault timed.

    python -m tests.benchmarks.failover [--rounds 5] [--seed 1]

It fails if a job was lost or ran twice, if SQL differs from a rebuild, if the audit fails, or if
decisions took over 10 s to resume after a leader was killed or frozen.
"""

import argparse
import io
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from shutil import rmtree

from tests.failover.drill import Drill
from tests.failover.faults import FAULTS, kafka_down, leader_frozen, leader_killed, survive
from tests.failover.traffic import SHORT

TAKEOVER_SECONDS = 10


def time_faults(drill, rounds, order):
    """By fault, the seconds from its start to the next decision."""
    times = {fault: [] for fault in FAULTS}
    for number in range(1, rounds + 1):
        for fault in order.sample(FAULTS, len(FAULTS)):
            times[fault].append(survive(drill, fault))
            print(f"round {number}: {fault.__name__} {times[fault][-1]:.1f} s", file=sys.stderr)
    return times


def time_refusal(drill):
    """The seconds that `tenure submit` takes to say that Kafka is down."""
    submit = ["submit", "--key", "refused", "--", "sh", "-c", SHORT, "refused"]
    with kafka_down(drill):
        began = time.monotonic()
        refused = drill.rig.tenure(*submit, check=False)
        taken = time.monotonic() - began
    assert "Kafka" in refused.stderr, refused
    drill.traffic.acknowledged["refused"] = drill.rig.submit_until_answered(*submit[1:])
    return taken


def report(times, refusal, jobs):
    print("| Fault | Median seconds to the next decision | Longest |\n|---|---|---|")
    for fault, seconds in times.items():
        name = fault.__name__.replace("_", " ")
        print(f"| {name} | {statistics.median(seconds):.1f} | {max(seconds):.1f} |")
    print(f"\nWith every broker killed, `tenure submit` said so after {refusal:.1f} s.")
    print(f"{jobs:,} jobs each ran once. SQL equals a rebuild, and the audit passes.")
    print(f"{os.cpu_count()} CPUs, with a 15-minute load average of {os.getloadavg()[2]:.1f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 1001), metavar="N")
    parser.add_argument("--seed", type=int, default=1, help="of the order of the faults")
    args = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="tenure-failover-"))
    print(f"If this fails, the services' logs stay in {folder}.", file=sys.stderr)
    with redirect_stdout(io.StringIO()), Drill(folder) as drill:  # It ends by printing them.
        times = time_faults(drill, args.rounds, random.Random(args.seed))
        refusal = time_refusal(drill)
        jobs = drill.verify()
    report(times, refusal, jobs)
    if (longest := max(times[leader_killed] + times[leader_frozen])) > TAKEOVER_SECONDS:
        sys.exit(f"error: a takeover took {longest:.1f} s, and the limit is {TAKEOVER_SECONDS} s.")
    rmtree(folder)


if __name__ == "__main__":
    main()
