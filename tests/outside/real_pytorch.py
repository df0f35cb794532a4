"""examples/train.py under real PyTorch, across two pretend hosts. `torchrun` must be on PATH."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.examples import EXAMPLES
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

SOURCE = Path(__file__).parents[2] / "src"
TRAIN = [EXAMPLES / "train.py", "--steps", "3000", "--every", "1s"]
GANG = ["--gpus", "2", "--hosts", "2", "--min-runtime", "0"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    assert shutil.which("torchrun"), "put PyTorch's torchrun on PATH: see CONTRIBUTING.md"
    env = {"PYTHONPATH": str(SOURCE), "OMP_NUM_THREADS": "1"}
    with LiveCluster(tmp_path_factory.mktemp("lab"), pretend_config(hosts=2), env=env) as lab:
        yield lab


@pytest.fixture(scope="module")
def undisturbed(lab):
    job = lab.submit(*GANG, "--", "torchrun", *TRAIN, "--checkpoint", "undisturbed.pt")
    return weights(lab, job)


def weights(lab, job):
    assert lab.client.wait(job, timeout=240).state == "succeeded", lab.output(job)
    return re.search(r"weights (\w{64})", lab.output(job))[1]


@pytest.mark.parametrize(
    ("name", "flags", "launcher"),
    [
        ("bare", [], ["torchrun"]),
        ("script", ["--stop-signal", "USR1"], ["bash", "-c", 'torchrun "$@"; exit $?', "-"]),
        ("per-gpu", ["--per-gpu"], ["python"]),
    ],
)
def test_a_preempted_gang_ends_with_the_same_weights(lab, undisturbed, name, flags, launcher):
    job = lab.submit(*GANG, *flags, "--", *launcher, *TRAIN, "--checkpoint", f"{name}.pt")
    wait_until(lambda: "saved step" in lab.output(job), "a first checkpoint")
    lab.client.submit(["true"], gpus=16, folder=lab.folder)
    assert weights(lab, job) == undisturbed

    runs = lab.job(job)["runs"]
    assert [(run["outcome"], len(run["hosts"])) for run in runs] == [
        ("preempted", 2),
        ("finished", 2),
    ]
    _, first, second = lab.output(job).split("2 ranks start after step ")
    print(lab.output(job))
    assert first.startswith("0\n") and "weights" not in first
    assert second.split()[0] == re.findall(r"saved step (\d+)", first)[-1] != "3000"


def test_torchrun_starts_a_rank_for_each_gpu(lab):
    train = [EXAMPLES / "train.py", "--steps", "5", "--checkpoint", "wide.pt"]
    job = lab.submit("--gpus", "4", "--hosts", "2", "--", "torchrun", *train)
    assert weights(lab, job) and "4 ranks start" in lab.output(job)
