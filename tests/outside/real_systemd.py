"""The agent under a real systemd and logind. It needs root, and an account in TEST_ACCOUNT."""

import asyncio
import os
import pwd
import subprocess
from pathlib import Path

import pytest

from tenure.schemas.assignment import Order
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.linux import systemd
from tenure.services.agent.linux.cgroups import TREE, open_cgroups
from tenure.services.agent.linux.systemd import UNIT, delegated_cgroup
from tests.support.agent.machines import host_with
from tests.support.agent.rig import AgentRig, alive, kill_processes_in
from tests.support.waiting import until

ACCOUNT = pwd.getpwnam(os.environ["TEST_ACCOUNT"])
CLEAN_UP_SECONDS = 15  # logind waits 10 after a logout, and says nothing if it then does nothing.


def run(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "IDLE_SECONDS", 2)
    monkeypatch.setattr(systemd, "SWEEP_SECONDS", 0.2)
    rig = AgentRig(tmp_path)
    spec, machine = host_with(Accelerators(), cgroups=open_cgroups(delegated_cgroup(TREE)))
    await rig.start(spec, as_owner=True, machine=machine)
    yield rig
    await rig.stop()
    kill_processes_in(tmp_path)


async def test_a_run_is_in_a_delegated_scope_and_keeps_its_files_through_a_logout(rig):
    loader, runtime = Path(f"/dev/shm/loader-{os.getpid()}"), f"/run/user/{ACCOUNT.pw_uid}"
    script = f"touch {loader} {runtime}/state && echo pid $$ && exec sleep 1000"
    job = rig.place(script, user=ACCOUNT.pw_name, folder="/")
    (pid,) = await rig.pids(job)
    run(f"systemd-run --wait --property=PAMName=runuser-l --uid={ACCOUNT.pw_uid} sleep 1")
    run("systemctl daemon-reload")
    await asyncio.sleep(CLEAN_UP_SECONDS)
    assert alive(pid) and loader.exists() and Path(runtime, "state").exists()
    assert f"/{UNIT}/{job}.1-" in Path(f"/proc/{pid}/cgroup").read_text()
    assert run(f"systemctl show --value --property=Delegate {UNIT}") == "yes\n"
    assert delegated_cgroup(TREE).name == UNIT  # as for an agent that starts again

    rig.order(job, Order.STOP)
    await rig.exit_of(job)
    await until(lambda: not loader.exists(), "logind to clear up once lingering is off")
