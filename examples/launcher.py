"""Submit a job straight to Kafka, and learn by its key what became of it.

    python examples/launcher.py --kafka HOST:PORT --user vision0 --key sweep-7 --wait -- nvidia-smi

The same user, key and job again give the same id, so after any doubt just run it again.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import wire
from aiokafka import AIOKafkaProducer

ANSWER_SECONDS = 60


async def submit(bootstrap, request):
    async with AIOKafkaProducer(enable_idempotence=True, **wire.connection(bootstrap)) as producer:
        event = wire.encode_job_event("JobSubmitted", {"request": request})
        await producer.send_and_wait(wire.JOBS, event)


async def answer_to(request, decisions):
    """The `Admit` or `Refuse` that has this request's user and key."""
    while True:
        name, decision = wire.decode_decision((await decisions.getone()).value)
        about = decision["request"] if name == "Admit" else decision
        if (about.get("user"), about.get("key")) == (request["user"], request["key"]):
            return name, decision


async def end_of(job, decisions):
    while True:
        name, decision = wire.decode_decision((await decisions.getone()).value)
        if name == "Finish" and decision["job"] == job:
            return decision


async def launch(args):
    command = {"argv": args.command, "folder": str(Path.cwd())}
    request = {"user": args.user, "key": args.key, "command": command}
    request |= {"gpus": args.gpus, "budget": args.budget}
    async with wire.decision_consumer(args.kafka) as decisions:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await decisions.seek_to_end()  # first, so that the answer cannot be missed
                await submit(args.kafka, request)
                name, answer = await answer_to(request, decisions)
        except TimeoutError:
            return "error: no answer yet. Is a decision service up? Try again with the same --key."
        if name == "Refuse" and answer["refusal"] != "repeated":
            return f"refused: {answer['reason']}"
        print(answer["job"], flush=True)
        if not args.wait:
            return 0
        if name == "Refuse":  # The job is an earlier one, and may have ended already.
            await decisions.seek_to_beginning()
        end = await end_of(answer["job"], decisions)
    print(f"{end['state']}: {end['reason']}", file=sys.stderr)
    return 0 if end["state"] == "succeeded" else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kafka", default=os.environ.get("TENURE_KAFKA", "127.0.0.1:9092"))
    parser.add_argument("--user", required=True)
    parser.add_argument("--key", required=True)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--budget")
    parser.add_argument("--wait", action="store_true", help="exit 0 only if the job succeeds")
    parser.add_argument("command", nargs="+")
    wire.run(launch(parser.parse_args()))
