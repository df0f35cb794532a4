"""What needs neither root nor CRIU. tests/outside/real_criu.py has the dumps and the restores."""

import os

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Ending, SuspendedImage
from tenure.services.agent.runs import suspend_trial, suspending
from tenure.services.agent.supervisor.suspend import images
from tenure.services.agent.supervisor.suspend.errors import SuspendFailed
from tests.support.agent.launches import place
from tests.support.waiting import until


def never():
    return False


@pytest.fixture
def stored(tmp_path):
    """An image in a private folder, and its digest."""
    for name in ("dump", "images"):
        (tmp_path / name).mkdir(mode=0o700)
    (tmp_path / "dump" / images.MANIFEST).write_text("[]")
    (tmp_path / "dump" / "pages.img").write_bytes(bytes(range(256)))
    image = tmp_path / "images" / "cluster-1.1"
    return image, images.store(tmp_path / "dump", image, 0, never)


def test_what_was_verified_is_a_copy_that_later_changes_do_not_reach(stored, tmp_path):
    image, digest = stored
    images.fetch(image, tmp_path / "copy", digest, 1, 0, never)
    (image / "pages.img").write_text("changed")
    assert (tmp_path / "copy" / "pages.img").read_bytes() == bytes(range(256))
    images.claim(image)
    with pytest.raises(SuspendFailed, match="is gone"):
        images.claim(image)


@pytest.mark.parametrize(
    "alter",
    [
        lambda pages: pages.write_bytes(bytes(256)),
        lambda pages: pages.rename(pages.with_name("other.img")),
        lambda pages: pages.unlink(),
        lambda pages: os.truncate(pages, 1 << 40),
        lambda pages: os.mkfifo(pages.with_name("fifo")),
    ],
)
def test_an_altered_image_is_refused(stored, tmp_path, alter):
    image, digest = stored
    alter(image / "pages.img")
    with pytest.raises(SuspendFailed, match="does not match"):
        images.fetch(image, tmp_path / "copy", digest, 1, 0, never)


def test_an_image_takes_only_its_own_links_with_it(stored, tmp_path):
    own, reused, other = files = [tmp_path / name for name in ("link_remap.1", "link_remap.2", "a")]
    for file in files:
        file.touch()
    inodes = {str(file): file.stat().st_ino for file in files} | {str(reused): 0}
    images.Manifest([], None, inodes).write(stored[0])
    images.delete(stored[0])
    assert (own.exists(), reused.exists(), other.exists()) == (False, True, True)


def test_no_image_goes_in_a_folder_that_others_can_enter(tmp_path):
    tmp_path.chmod(0o750)
    with pytest.raises(PermissionError):
        images.store(tmp_path / "dump", tmp_path / "cluster-1.1", 0, never)


async def test_an_agent_that_has_lost_criu_still_deletes_old_images(idle_rig, monkeypatch):
    monkeypatch.setattr(suspend_trial, "agent_path", lambda: "/no-programs")
    monkeypatch.setattr(suspending, "SWEEP_EVERY_SECONDS", 0.05)
    (image := idle_rig.state / suspending.IMAGES / "cluster-1.1").mkdir(parents=True)
    image.parent.chmod(0o700)
    os.utime(image, (0, 0))
    await idle_rig.start()
    assert "criu is not on" in idle_rig.assignment.joined.suspend_fault
    await until(lambda: not image.exists(), "the image to be deleted")


async def test_a_host_whose_criu_does_not_work_says_so_and_signals(idle_rig, tmp_path, monkeypatch):
    (criu := tmp_path / "criu").write_text("#!/bin/sh\necho this kernel lacks something; exit 1\n")
    criu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    await idle_rig.start()
    spec = idle_rig.assignment.joined
    assert not (spec.suspend_kind or spec.suspends_gpus)
    assert ("trial with a small program" if os.geteuid() == 0 else "not root") in spec.suspend_fault

    image = SuspendedImage(1, "0" * 64, "kind")
    job = place(idle_rig, "echo started; sleep 1000", dump_time=1000, run=2, image=image)
    await idle_rig.says(job, "started")
    idle_rig.order(job, Order.PREEMPT)
    exit = await idle_rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.STOPPED, 143)
    assert not (exit.image or exit.was_restored)


@pytest.mark.parametrize(
    "line", ['folder = "images"', 'dump_time = "2h"', 'keep_images = "5s"', "max_image = 0"]
)
def test_a_wrong_setting_is_named(tmp_path, line):
    (file := tmp_path / "cluster.toml").write_text(f"[budgets]\nlab = 1\n[suspend]\n{line}\n")
    with pytest.raises(BadInput, match=rf"{line.split()[0]} in \[suspend\]"):
        read_cluster_file(file)
