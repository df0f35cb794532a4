"""Checks a schedule against the rules and scores it, with none of the product's code.

    python -m tests.support.policy.referee cluster.toml trace.csv out/runs.csv --stop-delay 30

It reads the files of a simulation, prints one JSON object, and exits 1 if a rule is broken.
It handles clean files, and whole GPUs on equal hosts that stay healthy.
"""

import argparse
import csv
import json
import math
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

HOUR, DAY = 3600, 86400
SLACK = 0.01  # seconds of rounding allowed in a schedule's times
WIDTHS = {"1-8": 8, "9-64": 64, "65+": math.inf}


@dataclass
class Run:
    start: float
    notice: float | None
    end: float
    outcome: str
    gpus: list[tuple[str, int]] = field(default_factory=list)


@dataclass
class Job:
    name: str
    submit: float
    budget: str
    gpus: int
    duration: float
    min_runtime: float
    patience: float
    runs: dict[int, Run] = field(default_factory=dict)
    first_promise: float = math.inf

    @property
    def wait(self) -> float:
        """Seconds until the first start; infinite for a job that never ran."""
        return min((run.start for run in self.runs.values()), default=math.inf) - self.submit

    @property
    def left_at(self) -> float:
        """When the job stopped asking for GPUs."""
        if not self.runs:
            return self.submit + self.patience
        return next((r.end for r in self.runs.values() if r.outcome == "finished"), math.inf)


def read_cluster(path: Path) -> tuple[dict[str, int], dict[str, float]]:
    """GPUs by host, and each budget's fraction of the whole cluster."""
    config = tomllib.loads(path.read_text())
    hosts = {
        f"{group['name']}-{i + 1}": group["gpus"]
        for group in config["hosts"]
        for i in range(group["count"])
    }
    totals: dict[str, float] = defaultdict(float)
    for name, weight in config["budgets"].items():
        totals[name.rpartition("/")[0]] += weight
    shares = {"": 1.0}
    for name in sorted(config["budgets"]):
        parent = name.rpartition("/")[0]
        shares[name] = shares[parent] * config["budgets"][name] / totals[parent]
    return hosts, {name: share for name, share in shares.items() if name not in totals}


def read_jobs(trace: Path, runs: Path, broken: list[str]) -> list[Job]:
    with trace.open(newline="") as file:
        jobs = {
            row["job"]: Job(
                row["job"],
                float(row["submit"]),
                row["budget"],
                int(row["gpus"]),
                float(row["duration"]),
                float(row["min_runtime"]),
                float(row.get("patience") or "inf"),
            )
            for row in csv.DictReader(file)
        }
    with runs.open(newline="") as file:
        for row in csv.DictReader(file):
            notice = float(row["notice"]) if row["notice"] else None
            seen = Run(float(row["start"]), notice, float(row["end"]), row["outcome"])
            run = jobs[row["job"]].runs.setdefault(int(row["run"]), seen)
            if (run.start, run.end) != (seen.start, seen.end):
                broken.append(f"{row['job']}: a gang's members did not run together")
            run.gpus += [(row["host"], int(index)) for index in row["gpus"].split()]
    return list(jobs.values())


def check_job(job: Job, per_host: int, stop_delay: float, restart_cost: float) -> Iterable[str]:
    ready, work = job.submit, 0.0
    for index, (_, run) in enumerate(sorted(job.runs.items())):
        if run.start < ready - SLACK:
            yield "started before it was ready"
        if len(set(run.gpus)) != job.gpus:
            yield f"held {len(set(run.gpus))} GPUs, not {job.gpus}"
        if len({host for host, _ in run.gpus}) != math.ceil(job.gpus / per_host):
            yield "was spread over more hosts than it needs"
        if run.outcome == "preempted":
            if run.notice is None or run.notice < run.start + job.min_runtime - SLACK:
                yield "was preempted inside its minimum runtime"
            elif abs(run.end - run.notice - stop_delay) > SLACK:
                yield "did not take the stop delay to leave"
        stopped = run.end if run.notice is None or run.outcome == "finished" else run.notice
        work += max(0.0, stopped - run.start - (restart_cost if index else 0))
        ready = run.end
    if job.runs and job.wait > job.patience + SLACK:
        yield "started after it was withdrawn"
    if job.left_at == math.inf:
        yield "never finished"
    elif job.runs and abs(work - job.duration) > SLACK * 10 * len(job.runs):
        yield f"did {work:.1f} s of work, not {job.duration:.1f} s"


def check_gpus(jobs: list[Job], hosts: dict[str, int]) -> Iterable[str]:
    bookings: dict[tuple[str, int], list[tuple[float, float, str]]] = defaultdict(list)
    for job in jobs:
        for run in job.runs.values():
            for gpu in run.gpus:
                bookings[gpu].append((run.start, run.end, job.name))
    for (host, index), spans in bookings.items():
        if not 0 <= index < hosts.get(host, 0):
            yield f"{host} has no GPU {index}"
        spans.sort()
        for (_, end, first), (start, _, second) in pairwise(spans):
            if start < end - SLACK:
                yield f"{first} and {second} both held GPU {index} of {host}"


def check_promises(path: Path, jobs: list[Job], broken: list[str]) -> dict[str, Any]:
    """A promise is kept by a start between when it was made and its deadline."""
    by_name = {job.name: job for job in jobs}
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        job = by_name[row["job"]]
        job.first_promise = min(job.first_promise, float(row["made"]))
        made, deadline = float(row["made"]) - SLACK, float(row["start_by"]) + SLACK
        if not any(made <= run.start <= deadline for run in job.runs.values()):
            broken.append(f"{row['job']} did not start by {row['start_by']}, as promised")
    ahead = spread(float(row["start_by"]) - float(row["made"]) for row in rows)
    return {"promises": len(rows), "promised_ahead": ahead}


def add_hourly(hours: list[float], start: float, end: float, gpus: int) -> None:
    """Add a span, in seconds from the start of the scored period, to hourly GPU-hours."""
    start, end = max(start, 0), min(end, len(hours) * HOUR)
    while start < end:
        hour = int(start // HOUR)
        step = min(end, (hour + 1) * HOUR)
        hours[hour] += gpus * (step - start) / HOUR
        start = step


def spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    ranks = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if ordered else {}
    figures = {name: ordered[math.ceil(q * len(ordered)) - 1] for name, q in ranks.items()}
    return {"jobs": len(ordered)} | {name: round(min(s, 1e12), 1) for name, s in figures.items()}


def waits(jobs: Iterable[Job]) -> dict[str, float]:
    return spread(job.wait for job in jobs)


def stretch(jobs: list[Job]) -> float | None:
    """Time from submission to the end, over the work: counts the waits after preemptions too."""
    work = sum(job.duration for job in jobs)
    return (
        round(min(sum(job.left_at - job.submit for job in jobs) / work, 1e12), 2) if work else None
    )


def promised_part(jobs: list[Job], per_host: int) -> float | None:
    """Of the gangs that waited to start, the part that had a promise before they did."""
    gangs = [job for job in jobs if job.gpus > per_host and job.wait > 0]
    promised = sum(job.first_promise - job.submit < job.wait for job in gangs)
    return round(promised / len(gangs), 4) if gangs else None


def settle(
    owed: dict[str, list[float]], held: dict[str, list[float]], hours: int
) -> tuple[float, float]:
    """The part of what was owed that arrived: overall, and for the worst budget.

    Accounts are settled every `hours`, so a surplus does not cover another period's lack.
    """
    paid = {
        budget: sum(
            min(sum(due[i : i + hours]), sum(held[budget][i : i + hours]))
            for i in range(0, len(due), hours)
        )
        for budget, due in owed.items()
    }
    worst = min(paid[budget] / sum(due) for budget, due in owed.items() if any(due))
    return round(sum(paid.values()) / sum(map(sum, owed.values())), 4), round(worst, 4)


def score(
    jobs: list[Job],
    hosts: dict[str, int],
    shares: dict[str, float],
    warm_up: float,
    restart_cost: float,
) -> dict[str, Any]:
    """Figures for the period from the end of the warm-up to the last submission.

    A budget is owed, hour by hour, the lesser of its share and what its budgeted jobs
    asked for. Delivery is the part of that which it received.
    """
    capacity = sum(hosts.values())
    length = int((max(job.submit for job in jobs) - warm_up) // HOUR)
    scored = [job for job in jobs if job.submit >= warm_up and job.min_runtime]
    if length < 24 or not scored:
        return {"note": "no figures: under a day of budgeted work follows the warm-up"}
    asked, held = ({budget: [0.0] * length for budget in shares} for _ in range(2))
    unallocated, wanted, useful = ([0.0] * length for _ in range(3))
    for job in jobs:
        span = (job.submit - warm_up, job.left_at - warm_up, job.gpus)
        add_hourly(wanted, *span)
        if job.min_runtime:
            add_hourly(asked[job.budget], *span)
        for index, (_, run) in enumerate(sorted(job.runs.items())):
            start, end = run.start - warm_up, run.end - warm_up
            add_hourly(held[job.budget] if job.min_runtime else unallocated, start, end, job.gpus)
            if run.outcome == "preempted" and run.notice is not None:
                end = run.notice - warm_up
            add_hourly(useful, start + (restart_cost if index else 0), end, job.gpus)
    owed = {b: [min(h, shares[b] * capacity) for h in asked[b]] for b in shares}
    whole, daily = settle(owed, held, length), settle(owed, held, 24)
    occupied = sum(map(sum, held.values())) + sum(unallocated)
    by_width = defaultdict(list)
    for job in scored:
        by_width[next(name for name, most in WIDTHS.items() if job.gpus <= most)].append(job)
    return {
        "demand_over_capacity": round(sum(wanted) / (capacity * length), 2),
        "occupancy": round(occupied / (capacity * length), 4),
        "goodput": round(sum(useful) / (capacity * length), 4),
        "unallocated_part": round(sum(unallocated) / occupied, 4),
        "delivery": whole[0],
        "delivery_worst_budget": whole[1],
        "daily_delivery": daily[0],
        "daily_delivery_worst_budget": daily[1],
        "preemptions_per_job": round(sum(max(len(j.runs) - 1, 0) for j in scored) / len(scored), 3),
        "wait": waits(scored),
        "wait_debug": waits(j for j in scored if j.gpus <= 2 and j.min_runtime <= 900),
        "wait_by_width": {name: waits(by_width[name]) for name in WIDTHS},
        "stretch_by_width": {name: stretch(by_width[name]) for name in WIDTHS},
        "waiting_gangs_promised": promised_part(scored, max(hosts.values())),
    }


def judge(
    cluster: Path,
    trace: Path,
    runs: Path,
    stop_delay: float = 0,
    restart_cost: float = 0,
    warm_up_days: float = 7,
) -> dict[str, Any]:
    broken: list[str] = []
    hosts, shares = read_cluster(cluster)
    capacity, per_host = sum(hosts.values()), max(hosts.values())
    jobs = [  # A job that can never run is refused, and owed nothing.
        job
        for job in read_jobs(trace, runs, broken)
        if job.runs or job.gpus <= per_host or (job.gpus <= capacity and job.gpus % per_host == 0)
    ]
    for job in jobs:
        faults = check_job(job, per_host, stop_delay, restart_cost)
        broken += (f"{job.name} {fault}" for fault in faults)
    broken += check_gpus(jobs, hosts)
    promises = check_promises(runs.with_name("promises.csv"), jobs, broken)
    figures = score(jobs, hosts, shares, warm_up_days * DAY, restart_cost)
    return {"broken_rules": len(broken), "examples": broken[:5]} | figures | promises


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cluster", "trace", "runs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--stop-delay", type=float, default=0, help="seconds")
    parser.add_argument("--restart-cost", type=float, default=0, help="seconds")
    parser.add_argument("--warm-up-days", type=float, default=7)
    verdict = judge(**vars(parser.parse_args()))
    print(json.dumps(verdict))
    return 1 if verdict["broken_rules"] else 0


if __name__ == "__main__":
    sys.exit(main())
