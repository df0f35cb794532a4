"""A limit on the size of files stands in for a full disk: it needs no root, and can be lifted."""

import resource
from contextlib import contextmanager

from tests.support.live import pretend_config
from tests.support.waiting import wait_until


@contextmanager
def full_disk(process):
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)


def test_nothing_acknowledged_is_lost_and_all_goes_on_once_there_is_room(new_cluster):
    cluster = new_cluster(pretend_config()).start()
    marks = cluster.folder / "marks"
    script = "echo started >> marks; until [ -e go ]; do sleep 0.05; done; echo said; rm go; exit 4"
    running = cluster.submit("--gpus", 8, "--", "sh", "-c", script)
    queued = cluster.submit("--gpus", 8, "--", "sh", "-c", "echo queued >> marks")
    late = ("submit", "--key", "late", "--gpus", 8, "--", "sh", "-c", "echo late >> marks")
    wait_until(marks.exists, "the first job to start")

    with full_disk(cluster.up.process):
        (cluster.folder / "go").touch()
        wait_until(lambda: not (cluster.folder / "go").exists(), "the first job to end")
        assert "free space" in cluster.refusal(*late)
        assert [job["id"] for job in cluster.json("jobs")] == [running, queued]

    cluster.tenure("wait", queued, cluster.tenure(*late).stdout.strip())
    assert cluster.job(running)["exit_code"] == 4
    assert cluster.tenure("logs", running).stdout == "said\n"
    assert marks.read_text().split() == ["started", "queued", "late"]
    cluster.tenure("audit", "verify")
