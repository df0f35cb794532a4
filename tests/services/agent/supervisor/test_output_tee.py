"""The copies of a run's output in its --output and --errors files."""

import fcntl
import os
import pwd
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Launch, Order
from tenure.schemas.jobs import Command
from tenure.services.agent.runs.request import output_path
from tests.support.agent.launches import place

BOTH = "echo out; echo err > /dev/stderr"


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("logs/%u/%x-%j.%r", "/work/logs/ada/a_%j-12.3.h-2"),
        ("/%A_%a.%N.%n", "/10_2.h-2.1"),
        ("%3a-%%j-%q-%", "/work/002-%j-%q-%.h-2"),
        ("%%N", "/work/%N.h-2"),
        ("/dev/null", "/dev/null"),
        ("", ""),
    ],
)
def test_a_pattern_is_filled_in(pattern, path):
    run = AssignedRun(12, 3, (), ("h-1", "h-2"), 0, 0)
    launch = Launch("ada", Command((), "/work"), None, "a/%j", array=10, array_index=2)
    assert output_path(pattern, run, launch, "h-2") == path


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ({"output": "new/o"}, {"o": "out\nerr\n"}),
        ({"output": "new/o", "errors": "new/o"}, {"o": "out\nerr\n"}),
        ({"output": "new/o", "errors": "new/e"}, {"o": "out\n", "e": "err\n"}),
        ({"errors": "new/e"}, {"e": "err\n"}),
    ],
)
async def test_output_goes_to_its_files_and_to_the_logs_too(rig, files, texts):
    job = place(rig, BOTH, **files)
    await rig.exit_of(job)
    assert {path.name: path.read_text() for path in (rig.work / "new").iterdir()} == texts
    assert sorted(rig.output(job).split()) == ["err", "out"]


async def test_tasks_that_share_a_file_take_turns_by_its_lock(rig):
    with (rig.work / "log").open("a") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)
        job = place(rig, "echo second", output="log")
        rig.launches[job] = replace(rig.launches[job], array=job, array_index=0)
        await rig.says(job, "second")
        await rig.idles()
        log.write("first\n")
    await rig.exit_of(job)
    assert (rig.work / "log").read_text() == "first\nsecond\n"


async def test_a_file_is_added_to_and_has_all_of_a_run_that_was_killed(rig):
    (rig.work / "log").write_text("run 1\n")
    job = place(rig, "trap '' TERM; seq 100000; sleep 1000", output="log", run=2, grace=0)
    await rig.says(job, "\n100000\n")
    rig.order(job, Order.STOP)
    await rig.exit_of(job)
    assert (rig.work / "log").read_text() == f"run 1\n{rig.output(job)}"


@pytest.mark.parametrize("path", ["file/secret", "fifo", "/", "a\0b"])
async def test_a_job_whose_file_cannot_be_opened_does_not_start(rig, path):
    (rig.work / "file").touch()
    os.mkfifo(rig.work / "fifo")
    job = place(rig, "touch ran", output=path)
    exit = await rig.exit_of(job)
    assert exit.ending == ("exited" if "\0" in path else "launch_failed")  # No host takes a NUL.
    assert (exit.exit_code, exit.detail) == (126, "its output file cannot be opened")
    assert "cannot be opened for output" in rig.output(job) and not (rig.work / "ran").exists()


@pytest.mark.parametrize(("own_code", "code"), [(0, 74), (3, 3)])
async def test_a_run_whose_file_was_cut_by_a_full_disk_goes_on_and_then_fails(rig, own_code, code):
    job = place(rig, f"seq 100000; exit {own_code}", output="/dev/full")
    assert (await rig.exit_of(job)).exit_code == code
    assert rig.output(job).count("No space left") == 1 and rig.output(job).endswith("100000\n")


async def test_files_are_opened_as_the_jobs_owner_or_not_at_all(rig):
    await rig.stop()
    await rig.start(as_owner=True)
    with tempfile.TemporaryDirectory() as name:
        shared = Path(name)
        shared.chmod(0o777)
        (shared / "agents").touch(0o600)
        (shared / "link").symlink_to("agents")
        as_nobody = {"user": "nobody", "folder": shared, "environment": {"USER": "admin"}}
        refused = await rig.exit_of(place(rig, BOTH, output="link", **as_nobody))
        allowed = await rig.exit_of(place(rig, "echo $USER", output="new/log", **as_nobody))
        assert refused.exit_code == 126 and (shared / "agents").read_text() == ""
        if os.geteuid() == 0:
            owners = {path.stat().st_uid for path in (shared / "new", shared / "new/log")}
            assert owners == {pwd.getpwnam("nobody").pw_uid}
            assert (shared / "new/log").read_text() == "nobody\n"
        else:
            assert allowed.exit_code == 126 and not (shared / "new").exists()
