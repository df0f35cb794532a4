"""Print Tenure's decisions as they are made, one to a line.

    python examples/subscriber.py --kafka HOST:PORT --only Preempt Drain

Each line starts with its offset. To carry on after a restart, give the last one to --after.
"""

import argparse
import os
from datetime import UTC, datetime

import wire


async def subscribe(args):
    async with wire.decision_consumer(args.kafka) as decisions:
        decisions.seek(wire.DECISIONS, args.after + 1)
        async for record in decisions:
            name, decision = wire.decode_decision(record.value)
            if not args.only or name in args.only:
                print(record.offset, describe(name, decision), flush=True)


def describe(name, decision):
    when = datetime.fromtimestamp(decision["time"] / 1000, UTC).isoformat(timespec="seconds")
    job = f" job {decision['job']}" if decision.get("job") is not None else ""
    # A reason may quote what a user typed, so it is escaped for the terminal.
    return f"{when} step {decision['step']} {name}{job}: {decision['reason']!r}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kafka", default=os.environ.get("TENURE_KAFKA", "127.0.0.1:9092"))
    parser.add_argument("--after", type=int, default=-1, metavar="OFFSET")
    parser.add_argument("--only", nargs="+", metavar="DECISION", help="such as Place or Finish")
    wire.run(subscribe(parser.parse_args()))
