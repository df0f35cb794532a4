"""What an agent does about a run's files while the API is slow to take them."""

import asyncio

import pytest

from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.files import Entry
from tenure.schemas.http.files import ResultsReceipt, RunFiles
from tenure.services.agent.supervisor.start_errors import CANNOT_RUN
from tests.support.agent.launches import place
from tests.support.waiting import until


class SlowStore:
    def __init__(self):
        self.may_answer = asyncio.Event()
        self.is_leaving = False
        self.was_asked = False
        self.stored = []

    async def listing(self, host, job):
        return RunFiles((Entry(b"work/code"),))

    async def change_results(self, host, job, change):
        await self.may_answer.wait()
        self.stored += [each.name for each in change.added]
        return ResultsReceipt()

    async def is_host_leaving(self, host, job):
        self.was_asked = True
        return self.is_leaving


@pytest.fixture
def start(rig, tmp_path):
    rig.files, site = SlowStore(), JobSettings(local_folder=str(tmp_path))
    return lambda **fields: place(
        rig, "touch $TENURE_RESULTS/out", **{"keeps_files": True, "site": site} | fields
    )


async def test_the_exit_does_not_wait_and_the_next_agent_sends_the_files(rig, start, tmp_path):
    job = start()
    (exit,) = await until(lambda: rig.exits[:1])
    assert exit.output_held_by and job not in rig.fully_uploaded
    rig.release(job)
    await rig.stop()
    rig.files.may_answer.set()
    await rig.start()
    await until(lambda: job in rig.fully_uploaded)
    assert rig.files.stored == ["results/out"] and not list(tmp_path.glob("tenure-*/*"))


async def test_on_a_host_that_is_about_to_leave_the_exit_waits(rig, start):
    rig.files.is_leaving = True
    job = start()
    await until(lambda: rig.files.was_asked)
    await rig.idles()
    assert not rig.exits
    rig.files.may_answer.set()
    await rig.exit_of(job)
    assert rig.files.stored == ["results/out"]


async def test_a_job_runs_on_a_host_that_lacks_the_folder_for_files(rig, start, tmp_path):
    rig.files.may_answer.set()
    job = start(site=JobSettings(local_folder=f"{tmp_path}/missing"))
    assert (await rig.exit_of(job)).exit_code == 0 and rig.files.stored == ["results/out"]


async def test_an_owner_with_no_account_is_not_taken_for_a_fault_of_the_host(rig, start):
    await rig.stop()
    await rig.start(as_owner=True)
    exit = await rig.exit_of(start(snapshot=True, user="no-such-account"))
    assert exit.exit_code == CANNOT_RUN and "no account" in exit.detail
