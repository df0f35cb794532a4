"""`accelerate launch` in a gang. tests/outside/real_trainers.py checks the real launcher."""

import json
import sys

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Rendezvous
from tests.support.agent.launches import TRAINER, place
from tests.support.agent.rig import python

SECOND_OF_TWO = {"hosts": ("h-0", "h-1"), "rendezvous": Rendezvous("127.0.0.1", 20001)}
# Like the real one on a host with one GPU, it starts one worker and tells it of no peers.
LAUNCHER = f"""#!{sys.executable} -S
import json, os, subprocess, sys
print(json.dumps([sys.argv[1:], os.environ.get("RANK")]), flush=True)
subprocess.run({python(TRAINER)!r}, env=os.environ | {{"ACCELERATE_MIXED_PRECISION": "no"}})
"""
PEERS = ["--machine_rank=1", "--main_process_ip=127.0.0.1", "--main_process_port=20001"]


@pytest.fixture(autouse=True)
def launcher(rig):
    (rig.work / "accelerate").write_text(LAUNCHER)
    (rig.work / "accelerate").chmod(0o755)


async def told(rig, *words, **fields):
    job = place(rig, ["./accelerate", "launch", *words], **fields)
    await rig.says(job, "\n")
    return json.loads(rig.output(job).splitlines()[0])


@pytest.mark.parametrize(("gpus", "rank"), [((0,), "1"), ((0, 1, 2), None)])
async def test_a_plain_launch_is_told_of_its_peers(rig, gpus, rank):
    flags = ["--num_machines=2", f"--num_processes={2 * len(gpus)}", *PEERS]
    seen = await told(rig, "--debug", "train.py", gpus=gpus, **SECOND_OF_TWO)
    assert seen == [["launch", *flags, "--debug", "train.py"], rank]


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        (["train.py"], {"rendezvous": Rendezvous("127.0.0.2", 0)}),
        (["--num-machines", "1", "train.py"], SECOND_OF_TWO),
        (["train.py"], SECOND_OF_TWO | {"slurm": "{}"}),
    ],
    ids=["one host", "its owner's count", "a script for Slurm"],
)
async def test_any_other_launch_is_left_as_it_is(rig, words, fields):
    assert await told(rig, *words, **fields) == [["launch", *words], None]


async def test_only_a_lone_copy_that_is_not_meant_fails(rig):
    kept = [
        place(rig, ["./accelerate", "launch", "train.py"], **SECOND_OF_TWO),
        place(rig, "./accelerate launch --num_machines=1 train.py; :", **SECOND_OF_TWO),
    ]
    for job in kept:
        await rig.pids(job)
    lone = place(rig, "./accelerate launch train.py; :", **SECOND_OF_TWO)
    exit = await rig.exit_of(lone)
    assert exit.exit_code and "started a lone copy" in exit.detail
    assert "add --num_machines 1" in rig.output(lone)
    await rig.idles(heartbeats=15)
    assert [each.job for each in rig.exits] == [lone]


async def test_the_stop_signal_goes_past_the_launcher(rig):
    (rig.work / "go").touch()
    job = place(rig, ["./accelerate", "launch", "train.py"])
    await rig.pids(job)
    rig.order(job, Order.PREEMPT)
    assert (await rig.exit_of(job)).exit_code == 0
    assert rig.output(job).endswith("got 15\nsaved\n")
