"""What draining by the contract gains: `python -m tests.benchmarks.faults fault_trace.json`.

Lays real host faults over a synthetic lab of 400 hosts, once as Tenure drains and once waiting for
jobs to finish. The file is InfiniteHBD's trace (Shou et al., SIGCOMM 2025, Apache-2.0), of which
the stretch with most faults is used.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tenure.services.simulator.workload import DAY, HOUR, Lab
from tests.benchmarks.policy import COSTS, TENURE, timed
from tests.benchmarks.policy_table import wait

HOSTS = 400
LONGEST_DRAIN = 8 * HOUR + 30  # the cap on minimum runtime, and the grace
# The trace does not say which faults stop a host's work. These words in one are taken to.
FATAL = ("dbe", "lost", "not found", "device unknow", "timeout", "panic", "server down", "failed")
WAYS = {"By the contract": "", "Waiting for jobs": "[health]\nwait_for_jobs = true\n"}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.faults", description=__doc__)
    parser.add_argument("trace", type=Path, help="fault_trace.json")
    parser.add_argument("--days", type=int, default=Lab().days)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lab = Path(scratch)
        timed(
            [*TENURE, "workload", lab, "--hosts", HOSTS, "--days", args.days, "--seed", args.seed]
        )
        write_faults(busiest(read(args.trace), args.days * DAY), lab / "faults.csv")
        summaries = {title: simulate(lab, settings) for title, settings in WAYS.items()}
    for title, summary in summaries.items():
        faults, empty = summary["faults"], summary["faults"]["time_to_empty"]
        print(
            f"{title}: {faults['degraded']} degraded and {faults['dead']} dead hosts.\n"
            f"  Time to empty: p50 {wait(empty['p50'])}, p90 {wait(empty['p90'])}, "
            f"longest {wait(empty['max'])}.\n"
            f"  Goodput {summary['goodput']}; GPU time in repair {faults['out_of_service']}.\n"
            f"  Runs lost {faults['runs_lost']}; jobs {jobs_lost(summary)} of {summary['jobs']:,}."
        )
    ours = summaries["By the contract"]
    return bool(jobs_lost(ours) or ours["faults"]["time_to_empty"]["max"] > LONGEST_DRAIN)


def read(path):
    """Each fault as its start, host number, time to repair and kind."""
    numbers, begun, faults = {}, defaultdict(list), []
    for event in json.loads(path.read_text()):
        node, what, time = event["node_id"], event["fault_type"]["Desc"], event["event_time"] * DAY
        if event["event_type"] == "fault_start":
            begun[node, what].append(time)
        elif begun[node, what]:
            start = begun[node, what].pop(0)
            kind = "dead" if any(word in what.lower() for word in FATAL) else "degraded"
            faults.append((start, numbers.setdefault(node, len(numbers) + 1), time - start, kind))
    return sorted(faults)


def busiest(faults, length):
    stretches = (
        [(start - first, *rest) for start, *rest in faults if first <= start < first + length]
        for first, *_ in faults
    )
    return max(stretches, key=len)


def write_faults(faults, path):
    rows = (
        f"h100-{host},{start:.0f},{repair:.0f},{kind}\n" for start, host, repair, kind in faults
    )
    path.write_text("host,start,repair,kind\n" + "".join(rows))


def simulate(lab, settings):
    cluster = lab / "tried.toml"
    cluster.write_text((lab / "cluster.toml").read_text() + settings)
    inputs = cluster, lab / "trace.csv", "--faults", lab / "faults.csv"
    return json.loads(
        timed([*TENURE, "simulate", *inputs, "--out", lab / "out", *COSTS, "--json"])[0]
    )


def jobs_lost(summary):
    return summary["jobs"] - summary["finished"] - summary["withdrawn"]


if __name__ == "__main__":
    sys.exit(main())
