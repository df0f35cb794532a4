"""The site's `before` and `after` scripts."""

import os
import signal

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.jobs import Ending
from tests.support.agent.launches import place
from tests.support.agent.rig import alive
from tests.support.waiting import until

HANG = "echo $$ > pid.draft; mv pid.draft pid; exec sleep 1000"


def site(rig, before="", after="echo after $TENURE_ENDING >> log", **settings):
    return JobSettings(*(f"cd {rig.work}; {line}" for line in (before, after)), **settings)


def log(rig):
    return (rig.work / "log").read_text()


async def hung_script(rig):
    await until((rig.work / "pid").exists, "the script to start")
    return int((rig.work / "pid").read_text())


async def test_scripts_run_around_a_job_with_its_variables_and_none_of_its_environment(rig):
    facts = "$TENURE_JOB_ID $TENURE_JOB_USER $TENURE_JOB_NAME $CUDA_VISIBLE_DEVICES [$MINE]"
    scripts = site(rig, f"echo {facts} >> log", f"echo {facts} $TENURE_EXIT_CODE >> log")
    given = {"name": "$(id)", "gpus": (1, 2), "environment": {"MINE": "secret"}}
    await rig.exit_of(place(rig, "echo job >> log; exit 4", site=scripts, **given))
    assert log(rig) == "1 researcher $(id) 1,2 []\njob\n1 researcher $(id) 1,2 [] 4\n"


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("echo starting; echo no scratch disk >&2; exit 3", "exited with code 3: no scratch disk"),
        ("printf '\u00e9%.0s' $(seq 999); false", "exited with code 1: \u00e9\u00e9"),
        ("sleep 1000", "did not end in 2s"),
    ],
)
async def test_a_failed_script_is_a_failed_launch_with_its_reason(rig, before, reason):
    job = place(rig, "echo job >> log", site=site(rig, before, script_timeout=2000))
    exit = await rig.exit_of(job)
    assert exit.ending is Ending.LAUNCH_FAILED
    assert exit.detail.startswith(f"the site's `before` script {reason}")
    assert log(rig) == "after launch_failed\n"


async def test_a_cancel_ends_the_before_script(rig):
    job = place(rig, "echo job >> log", site=site(rig, HANG))
    script = await hung_script(rig)
    rig.order(job, Order.STOP)
    assert (await rig.exit_of(job)).ending is Ending.WITHDRAWN
    assert log(rig) == "after withdrawn\n" and not alive(script)


async def test_the_exit_waits_for_the_after_script_whose_failure_is_only_reported(rig):
    job = place(rig, "true", site=site(rig, after=HANG))
    script = await hung_script(rig)
    await rig.idles()
    assert not rig.exits
    os.kill(script, signal.SIGKILL)
    exit = await rig.exit_of(job)
    assert (exit.exit_code, exit.detail) == (0, "the site's `after` script was killed by signal 9")


@pytest.mark.parametrize("ending", [Ending.STOPPED, Ending.VANISHED])
async def test_the_after_script_runs_once_whatever_became_of_agent_and_supervisor(rig, ending):
    job = place(rig, "echo pid $$; sleep 1000", site=site(rig))
    await rig.pids(job)
    await rig.stop()
    if ending is Ending.VANISHED:
        os.kill(rig.folder_of(job).read().supervisor, signal.SIGKILL)
    await rig.start()
    rig.order(job, Order.STOP)
    assert (await rig.exit_of(job)).ending is ending
    await rig.stop()
    await rig.start()
    await rig.idles()
    assert log(rig) == f"after {ending}\n"
