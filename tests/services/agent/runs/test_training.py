"""What a gang's processes are told, how several share a host, and the signals that they get."""

import json
import socket

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Ending, Rendezvous
from tests.support.agent.launches import TRAIN, TRAINER, place
from tests.support.agent.rig import alive, python

PRINT_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")
SECOND_OF_TWO = {"hosts": ("h-0", "h-1"), "rendezvous": Rendezvous("127.0.0.1", 20001)}
# Like the real one, it would die of USR1, and cut its workers' grace short on TERM.
TORCHRUN = f"""
import subprocess
for worker in [subprocess.Popen({python(TRAINER)!r}) for _ in range(2)]:
    worker.wait()
"""


async def environment_of(rig, **fields):
    job = place(rig, PRINT_ENVIRONMENT, **fields)
    await rig.exit_of(job)
    return json.loads(rig.output(job))


async def test_a_member_of_a_gang_is_told_all_that_torchrun_needs(rig):
    facts = {"name": "big run", "budget": "vision", "array": 7, "array_index": 0}
    seen = await environment_of(rig, gpus=(4, 5, 6), **facts, **SECOND_OF_TWO)
    expected = {
        "TENURE_JOB_NAME": "big run",
        "TENURE_JOB_BUDGET": "vision",
        "TENURE_ARRAY_ID": "7",
        "TENURE_ARRAY_INDEX": "0",
        "TENURE_HOSTS": "h-0,h-1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "20001",
        "NODE_RANK": "1",
        "JAX_COORDINATOR_ADDRESS": "127.0.0.1:20001",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": "20001",
        "PET_NNODES": "2",
        "PET_NODE_RANK": "1",
        "PET_NPROC_PER_NODE": "3",
    }
    assert expected.items() <= seen.items()
    assert not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} & seen.keys()


async def test_a_script_for_slurm_is_left_to_set_the_frameworks_variables(rig):
    seen = await environment_of(rig, slurm="{}", **SECOND_OF_TWO)
    assert not {"MASTER_ADDR", "PET_NNODES"} & seen.keys()
    assert seen["TENURE_RENDEZVOUS_PORT"] == "20001"


async def test_a_job_inherits_nothing_of_its_submitters_place_in_another(rig):
    place_in_a_job = dict.fromkeys(("LOCAL_RANK", "TORCHELASTIC_RUN_ID", "SLURM_NTASKS"), "1")
    stale = dict.fromkeys(("TENURE_ARRAY_ID", "TENURE_WORKSPACE"), "3")
    given = place_in_a_job | stale | {"NCCL_DEBUG": "INFO"}
    seen = await environment_of(rig, environment=given | {"TENURE_JOB_ID": "3"})
    assert given.keys() & seen.keys() == {"NCCL_DEBUG"}
    seen = await environment_of(rig, environment=given)
    assert given.keys() - seen.keys() == stale.keys()


async def test_a_busy_port_fails_the_launch_on_the_first_host_alone(rig):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        rendezvous = Rendezvous(*busy.getsockname())
        first = await rig.exit_of(place(rig, "touch ran", rendezvous=rendezvous))
        other = await rig.exit_of(place(rig, "true", hosts=("h-0", "h-1"), rendezvous=rendezvous))
    assert first.ending is Ending.LAUNCH_FAILED and str(rendezvous.port) in first.detail
    assert other.exit_code == 0 and not (rig.work / "ran").exists()


async def test_each_gpu_gets_a_process_and_the_run_waits_for_them_all(rig):
    ranks = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $CUDA_VISIBLE_DEVICES"
    wait = "[ $LOCAL_RANK = 0 ] || until [ -e go ]; do sleep 0.02; done"
    job = place(rig, f"{wait}; {ranks}", per_gpu=True, gpus=(3, 6), **SECOND_OF_TWO)
    await rig.says(job, "2/4")
    await rig.idles()
    (rig.work / "go").touch()
    assert (await rig.exit_of(job)).exit_code == 0
    assert rig.output(job) == "2/4 0/2 3,6\n3/4 1/2 3,6\n"


async def test_when_one_process_fails_the_others_get_their_signal_and_its_code_counts(rig):
    fail = "until [ -e go ]; do sleep 0.02; done; exit 7"
    command = f"if [ $RANK = 1 ]; then {fail}; fi; exec {TRAIN}"
    job = place(rig, command, per_gpu=True, gpus=(0, 1, 2))
    await rig.pids(job, 2)
    (rig.work / "go").touch()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code, rig.output(job).count("saved")) == (Ending.EXITED, 7, 2)


async def test_a_host_that_is_only_held_runs_nothing_until_it_is_told_to_stop(rig):
    job = place(rig, "touch ran", first_host_only=True, **SECOND_OF_TWO)
    await rig.idles(heartbeats=10)
    assert not rig.exits
    rig.order(job, Order.STOP)
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert not (rig.work / "ran").exists()


@pytest.mark.parametrize(
    ("command", "trainers"),
    [(f"{TRAIN}; echo next", 1), (f"{python('')[0]} -S torchrun; echo next", 2)],
    ids=["a script", "torchrun in a script"],
)
async def test_a_signal_that_kills_the_shell_leaves_trainers_their_grace(rig, command, trainers):
    (rig.work / "torchrun").write_text(TORCHRUN)
    job = place(rig, command, stop_signal="USR1")
    pids = await rig.pids(job, trainers)
    rig.order(job, Order.PREEMPT)
    await rig.says(job, "got 10\n" * trainers)
    await rig.idles(heartbeats=15)
    assert all(map(alive, pids))
    (rig.work / "go").touch()
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert rig.output(job).endswith("saved\n" * trainers)


@pytest.mark.parametrize(
    ("trap", "ending"),
    [
        ("", "saved\nnext\n"),
        ("trap 'echo trap' USR1", "saved\ntrap\nnext\n"),
        ("trap 'echo tidy' EXIT", "saved\nnext\ntidy\n"),
    ],
)
async def test_a_warning_reaches_the_trainer_and_its_script_goes_on(rig, trap, ending):
    (rig.work / "go").touch()
    terms = {"stop_signal": "USR1", "time_limit": 3602, "warn_before": 3_600_000, "grace": 0}
    job = place(rig, f"{trap}\n{TRAIN}; echo next", **terms)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.WARNED, 0)
    assert rig.output(job).endswith(f"got 10\n{ending}")


@pytest.mark.parametrize(
    ("command", "terms"),
    [
        pytest.param("trap '' TERM; sleep 3", {}, id="it ignores the signal"),
        pytest.param("true", {}, id="it ends before the warning"),
        pytest.param(TRAIN, {"slurm": "{}"}, id="it came from sbatch"),
    ],
)
async def test_an_exit_that_the_warning_cannot_have_caused_or_slurms_counts(rig, command, terms):
    (rig.work / "go").touch()
    exit = await rig.exit_of(place(rig, command, time_limit=3602, warn_before=3_600_000, **terms))
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 0)


async def test_a_stop_signal_that_the_host_does_not_know_fails_the_launch(rig):
    exit = await rig.exit_of(place(rig, "true", stop_signal="NONESUCH"))
    assert exit.ending is Ending.LAUNCH_FAILED and "stop signal" in exit.detail
