"""What the agent asks of stand-ins for systemd's commands. tests/outside has the real ones."""

import os
import pwd
import shutil
import time

import pytest

from tenure.services.agent.linux import systemd
from tenure.services.agent.linux.cgroups import find_cgroups
from tests.support.waiting import until

SCOPE = "system.slice/tenure-runs.scope"
OWNER = pwd.getpwnam("bin")  # Every Linux has it, and it runs nothing.
STAND_INS = {
    "systemd-run": f"""
        mkdir -p tree/{SCOPE}; cd tree/{SCOPE}
        echo cpu memory | tee cgroup.controllers > cgroup.subtree_control; echo 77 > cgroup.procs
    """,
    "systemctl": f"[ $1 = show ] && [ -d tree/{SCOPE} ] && echo /{SCOPE}; true",
    "loginctl": "[ $2 = enable-linger ] && touch linger/bin || rm linger/bin",
}


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Makes this look like a machine that systemd runs, and gives the commands so far."""
    for folder in ("bin", "tree", "linger"):
        (tmp_path / folder).mkdir()
    for name, script in STAND_INS.items():
        text = f'#!/bin/sh\ncd {tmp_path}; echo {name} "$@" >> calls\n{script}\n'
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "calls").touch()
    (tmp_path / "tree/cgroup.controllers").write_text("cpu memory")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(systemd, "BOOTED_MARK", tmp_path)
    monkeypatch.setattr(systemd, "LINGER_FOLDER", tmp_path / "linger")
    monkeypatch.setattr(systemd, "SWEEP_SECONDS", 0.05)
    return (tmp_path / "calls").read_text


def test_runs_get_one_delegated_scope_and_systemds_own_cgroups_are_left_alone(calls, tmp_path):
    tree = tmp_path / "tree"
    cgroups = find_cgroups(tree)
    assert (cgroups.folder, cgroups.controllers) == (tree / SCOPE, {"cpu", "memory"})
    assert (tree / SCOPE / "holder/cgroup.procs").read_text() == "77"
    assert sorted(each.name for each in tree.iterdir()) == ["cgroup.controllers", "system.slice"]
    assert find_cgroups(tree) == cgroups and calls().count("Delegate=yes") == 1


def test_if_systemd_refuses_the_scope_the_agent_says_so(calls, tmp_path, caplog):
    shutil.copy("/bin/false", tmp_path / "bin/systemd-run")
    assert find_cgroups(tmp_path / "tree") is None
    assert "no cgroup limits runs: systemd-run failed" in caplog.text


async def test_an_owner_lingers_from_a_launch_until_long_idle(calls, idle_rig, tmp_path):
    await idle_rig.start(as_owner=True)
    for _ in range(2):
        await idle_rig.exit_of(idle_rig.place("true", user=OWNER.pw_name, folder="/"))
    assert calls().count(f"enable-linger {OWNER.pw_uid}") == 1 and "disable" not in calls()
    long_ago = time.time() - systemd.IDLE_SECONDS
    os.utime(idle_rig.state / "lingering" / OWNER.pw_name, (long_ago, long_ago))
    await until(lambda: not any((tmp_path / "linger").iterdir()), "lingering to be turned off")


async def test_lingering_that_someone_else_turned_on_is_not_the_agents(calls, idle_rig, tmp_path):
    (tmp_path / "linger" / OWNER.pw_name).touch()
    await idle_rig.start(as_owner=True)
    await idle_rig.exit_of(idle_rig.place("true", user=OWNER.pw_name, folder="/"))
    assert "loginctl" not in calls() and not (idle_rig.state / "lingering").exists()
