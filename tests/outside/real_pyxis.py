"""Pyxis's flags under real runtimes, in an image made here of a static busybox.

It needs Podman or Docker, Apptainer, and Debian's MPICH and Open MPI.
"""

import shutil
import subprocess

import pytest

from tests.outside.real_mpi import PROGRAM, SETTINGS
from tests.support.slurm import slurm_lab
from tests.support.waiting import wait_until

NAME = "tenure-pyxis-test"
RUNTIME = "podman" if shutil.which("podman") else "docker"  # as the agent chooses
# The shell dies of the signal at once, and the trainer takes a second to save.
TRAINER = """#include <signal.h>
#include <stdlib.h>
int main() { sigset_t s; int n; sigemptyset(&s); sigaddset(&s, SIGUSR1);
  sigprocmask(SIG_BLOCK, &s, 0); system("touch up-$SLURM_PROCID"); sigwait(&s, &n);
  return system("sleep 1; touch saved-$SLURM_PROCID"); }
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        lab.env |= SETTINGS | {"OMPI_MCA_btl_tcp_if_include": "lo", "UCX_NET_DEVICES": "lo"}
        yield lab


@pytest.fixture(scope="module", params=[RUNTIME, "apptainer"])
def image(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("image") / "image.sqsh"
    for folder in ("bin", "etc", "tmp", "work", "data", "usr", "lib", "lib64"):
        (root / folder).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(subprocess.getoutput("busybox --list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    compile = ["cc", "-static", "-xc", "-", "-o", root / "bin/train"]
    subprocess.run(compile, input=TRAINER.encode(), check=True)
    (root / "etc/environment").write_text("OF_IMAGE=its own\n")
    if request.param == "apptainer":  # It is left unpacked, since mounting it would need FUSE.
        yield root
        return
    archive = subprocess.check_output(["tar", "-C", root, "-c", "."])
    changes = ["-c", 'ENV OF_IMAGE="its own"', "-c", 'ENTRYPOINT ["/bin/echo", "entered"]']
    subprocess.run(
        [RUNTIME, "import", *changes, "-", f"localhost/{NAME}"], input=archive, check=True
    )
    yield f"localhost#{NAME}"
    subprocess.run([RUNTIME, "rmi", f"localhost/{NAME}"], check=True)


@pytest.fixture(autouse=True)
def no_container_left(slurm, image):
    yield
    slurm.empty()
    listing = [RUNTIME, "ps", "-aq", "--filter=label=tenure-step"]
    if isinstance(image, str):
        wait_until(lambda: not subprocess.check_output(listing), "the containers to be removed")


def output(slurm, folder, flags, script):
    slurm.client.wait(slurm.sbatch(folder, f"-t 2 -e errors {flags}", script))
    print((folder / "errors").read_text())
    return (folder / "out").read_text().splitlines()


def test_each_task_runs_in_the_image_with_its_mounts_variables_and_gpus(slurm, image, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/word").write_text("mounted")
    show = "echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES $PWD $(cat /data/word) $OF_IMAGE $PYTHONPATH"
    script = f"""
    PYTHONPATH=/src srun --container-image={image} --container-name=kept --gpus-per-task=1 \\
      --container-mounts=./data:/data:ro+rprivate --container-workdir=/work --container-env=PYTHONPATH \\
      --no-container-mount-home sh -c '{show}; touch /data/new 2> /dev/null' | sort
    echo fed | srun -n1 --container-name=kept sh -c 'cat; test ! -e /usr/bin/cc && exit 5'; echo $?
    """  # noqa: E501
    lines = output(slurm, tmp_path, "-N2 -n4 --gpus-per-node=2", script)
    assert lines == [*(f"{n} {n % 2} /work mounted its own /src" for n in range(4)), "fed", "5"]
    assert not (tmp_path / "data/new").exists()


def test_a_script_runs_in_the_image_that_sbatch_names(slurm, image, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\necho $OF_IMAGE $SLURM_NNODES $1; exit 3\n")
    line = f"sbatch -QW -o out --container-image={image} job.sh word; cat out"
    assert slurm.sh(line, tmp_path).splitlines()[-1] == "its own 1 word"
    assert slurm.client.jobs(all=True, name="job.sh")[-1].exit_code == 3


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_mpi_ranks_in_containers_find_one_another(slurm, image, tmp_path, library):
    (tmp_path / "sum.c").write_text(PROGRAM)
    subprocess.run([f"mpicc.{library}", "sum.c", "-o", "sum"], cwd=tmp_path, check=True)
    mounts = ",".join(
        f"{each}:{each}:ro" for each in ("/usr", "/lib", "/lib64", "/etc/alternatives")
    )
    script = f"srun --container-image={image} --container-mounts={mounts} $PWD/sum | sort"
    lines = output(slurm, tmp_path, "-N2 -n4", script)
    assert [line.partition(" on ")[0] for line in lines] == [
        f"rank {rank}/4 near 2 sum 6" for rank in range(4)
    ]


def test_a_preempted_trainer_under_a_shell_gets_its_signal_and_saves(slurm, image, tmp_path):
    step = f"srun --container-image={image} --container-workdir=$PWD sh -c 'train; true'"
    flags = "-H -N2 --gres=gpu:1 --signal=USR1"
    job = slurm.unprotect(slurm.sbatch(tmp_path, flags, f"[ $SLURM_RESTART_COUNT ] || {step}"))
    wait_until(lambda: len(list(tmp_path.glob("up-*"))) == 2, "both trainers")
    slurm.client.submit(["true"], gpus=16)
    assert [run.outcome for run in slurm.client.wait(job).runs] == ["preempted", "finished"]
    assert len(list(tmp_path.glob("saved-*"))) == 2


def test_a_failed_task_kills_the_others_inside(slurm, image, tmp_path):
    script = f"srun -K --container-image={image} sh -c '[ $SLURM_PROCID = 0 ] || sleep 987; exit 3'"
    assert output(slurm, tmp_path, "-N2 -n4", f"{script} || pgrep -cfx 'sleep 987'") == ["0"]


@pytest.mark.parametrize("image", [RUNTIME], indirect=True)
def test_the_entry_point_runs_if_asked_for_and_a_missing_image_is_named(slurm, image, tmp_path):
    script = f"""
    srun --container-image={image} --container-entrypoint word
    srun --container-image={image} --container-readonly touch /new || echo closed
    srun --container-image=localhost#no-such-image true || echo missing
    """
    assert output(slurm, tmp_path, "", script) == ["entered word", "closed", "missing"]
    assert "cannot start localhost/no-such-image" in (tmp_path / "errors").read_text()
