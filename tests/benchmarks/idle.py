"""What an idle `tenure up` on this machine writes to the journal, and how much of a core it uses.

    python -m tests.benchmarks.idle [--systems embedded kafka] [--seconds 60]

It has run one job. All of Tenure's processes count, and Kafka's and PostgreSQL's do not.
"""

import argparse

from tests.benchmarks.growth import SYSTEMS, percent_of_a_core, print_table, verdict, warm_cluster

MOST_PERCENT = 2


def measure(systems, seconds):
    yield "System", "Steps written", "Of a core", f"No step, and under {MOST_PERCENT}%"
    for system in systems:
        with warm_cluster(system) as cluster:
            before = _last_step(cluster)
            percent = percent_of_a_core(cluster.processes(), seconds)
            steps = _last_step(cluster) - before
        yield system, str(steps), f"{percent:.2f}%", verdict(not steps and percent < MOST_PERCENT)


def _last_step(cluster):
    return max(published.step for published in cluster.client.decisions())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    if not args.seconds > 0:
        parser.error("--seconds must be above 0")
    print_table(measure(args.systems, args.seconds))


if __name__ == "__main__":
    main()
