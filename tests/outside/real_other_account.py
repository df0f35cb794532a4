"""Root suspends another account's job. It needs CAP_SYS_RESOURCE, and an account in TEST_ACCOUNT.

Where root lacks that, `in_qemu.py` provides both.
"""

import os
import pwd

import pytest

from tenure.services.agent.runs import suspend_trial
from tests.outside.real_criu import MINUTE, Rig
from tests.support.agent.rig import kill_processes_in
from tests.support.criu import path_with_criu
from tests.support.waiting import until

ACCOUNT = pwd.getpwnam(os.environ["TEST_ACCOUNT"])
PATIENCE_SECONDS = 600  # An emulated machine is slow.
COUNTER = (
    "n=0; while sleep 0.1; do "
    "echo $((n += 1)) $(grep -E '^(Uid|CapEff)' /proc/self/status) > /dev/stdout; done"
)


@pytest.mark.timeout(4 * PATIENCE_SECONDS)
async def test_a_job_goes_on_as_its_owner_who_cannot_touch_its_image(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_criu())
    monkeypatch.setattr(suspend_trial, "TRIAL_SECONDS", PATIENCE_SECONDS)
    rig = Rig(tmp_path)

    async def counts():
        await until(lambda: rig.output(job).count("\n") > 2, "it to count", PATIENCE_SECONDS)

    try:
        await rig.start(as_owner=True, wait=False)
        host = await until(lambda: rig.assignment.joined, "the host to join", PATIENCE_SECONDS)
        assert host.suspend_fault == "", host.suspend_fault
        await rig.configure(trust_owners_with_root=True)
        job = rig.place(
            ["sh", "-c", COUNTER], user=ACCOUNT.pw_name, folder="/", dump_time=5 * MINUTE
        )
        await counts()
        exit = await rig.preempt(job)
        assert exit.image, (exit, rig.output(job))
        (image,) = rig.images
        assert (image.stat().st_uid, image.stat().st_mode & 0o077) == (0, 0)

        earlier = rig.next_run(exit)
        await counts()
        assert (await rig.preempt(job)).was_restored
        lines = (earlier + rig.output(job)).splitlines()
        identity = f"Uid:{f' {ACCOUNT.pw_uid}' * 4} CapEff: {0:016}"
        assert lines == [f"{number + 1} {identity}" for number in range(len(lines))]
        await rig.stop()
    finally:
        kill_processes_in(tmp_path)
