"""A real all-reduce across two hosts, under `srun` and under each library's own `mpirun`.

TEST_MPI lists the libraries by their `mpicc`, with colons. Each has its `mpirun` beside it, with
the same ending. The default is Debian's MPICH and Open MPI.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.slurm import isolated_slurm_lab
from tests.support.waiting import wait_until

COMPILERS = os.environ.get("TEST_MPI", "/usr/bin/mpicc.mpich:/usr/bin/mpicc.openmpi").split(":")
PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT 250000 /* Large messages take another path than small ones. */
int numbers[COUNT];

int main(int argc, char **argv) {
    int rank, size, near, sum;
    MPI_Comm host;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == size - 1) {
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        exit(5);
    }
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &near);
    numbers[COUNT - 1] = rank;
    MPI_Allreduce(MPI_IN_PLACE, numbers, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    sum = numbers[COUNT - 1];
    printf("rank %d/%d near %d sum %d on %s with %s\n", rank, size, near, sum,
           getenv("TENURE_HOST"), getenv("CUDA_VISIBLE_DEVICES"));
    return MPI_Finalize();
}
"""
# Pretend hosts share one machine, which has fewer cores than they claim.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
FOUR_RANKS = "-N2 --ntasks-per-node=2 --gpus-per-node=2"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Another job holds GPUs of one host, so that the two hosts give a job different ones."""
    with isolated_slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        lab.env |= SETTINGS
        lab.sbatch(lab.folder, "-w h-1 --gpus=3 -t 60", "sleep 3600")
        yield lab


@pytest.fixture(scope="module", params=COMPILERS)
def run(request, slurm, tmp_path_factory):
    """Runs a script in which $MPIRUN is the library's, and gives its sorted lines and its code."""
    folder = tmp_path_factory.mktemp("mpi")
    (folder / "sum.c").write_text(PROGRAM)
    plain = os.environ | {"OMPI_CC": "cc", "MPICH_CC": "cc"}
    command = [
        request.param,
        "sum.c",
        "-o",
        "sum",
        f"-Wl,-rpath,{Path(request.param).parents[1]}/lib",
    ]
    subprocess.run(command, cwd=folder, env=plain, check=True)

    # Given by its path, Open MPI's mpirun would prefer a real Slurm's srun in the same folder.
    mpirun = Path(request.param.replace("mpicc", "mpirun"))
    setup = f"PATH={slurm.folder}/bin:{mpirun.parent}:$PATH MPIRUN={mpirun.name}"

    def run(flags, script):
        (folder / "job.sh").write_text(f"#!/bin/bash\n{setup}\n{script}\n")
        code = slurm.sh(f"sbatch -QW -t 1 -o out -e errors {flags} job.sh; echo $?", folder)
        print(errors := (folder / "errors").read_text())
        return sorted((folder / "out").read_text().splitlines()), int(code), errors

    return run


def expected(hosts, gpus=None):
    size, gpus = len(hosts), gpus or [{"h-1": "3,4", "h-2": "0,1"}[host] for host in hosts]
    return [
        f"rank {rank}/{size} near {hosts.count(host)} sum {sum(range(size))} on {host} with {own}"
        for rank, (host, own) in enumerate(zip(hosts, gpus, strict=True))
    ]


@pytest.fixture(scope="module")
def hosts(slurm):
    """In the order in which a job lists them."""
    line = "srun -Q -N2 --gpus-per-node=2 printenv TENURE_HOSTS"
    listed = slurm.sh(line, slurm.folder).split()[0]
    wait_until(lambda: len(slurm.client.jobs()) == 1, "its GPUs to be free again")
    return listed.split(",")


@pytest.mark.parametrize("srun", ["srun", "srun --mpi=pmi2", "srun --mpi=pmix"])
def test_srun_starts_the_ranks(run, hosts, srun):
    a, b = hosts
    assert run(FOUR_RANKS, f"{srun} ./sum")[:2] == (expected([a, a, b, b]), 0)


def test_ranks_may_be_dealt_in_turn_and_unevenly(run, hosts):
    a, b = hosts
    assert run(FOUR_RANKS, "srun -n3 -m cyclic ./sum")[:2] == (expected([a, b, a]), 0)


def test_the_parts_of_a_heterogeneous_step_are_one_program(run, hosts):
    a, b = hosts
    script = "srun -N1 -n1 ./sum : -N1 -n2 ./sum"
    assert run(FOUR_RANKS, script)[:2] == (expected([a, b, b]), 0)


@pytest.mark.parametrize("gpus", ["--gpus-per-node=2", "--gpus-per-task=1"])
def test_mpirun_gives_each_host_its_own_gpus(run, hosts, gpus):
    a, b = hosts
    assert run(f"-N2 --ntasks-per-node=2 {gpus}", "$MPIRUN ./sum")[:2] == (
        expected([a, a, b, b]),
        0,
    )


def test_mpirun_passes_on_the_scripts_variables(run):
    assert run(FOUR_RANKS, "export MINE=kept; $MPIRUN printenv MINE")[:2] == (["kept"] * 4, 0)


def test_mpirun_works_inside_a_step(run):
    lines, code, _ = run("-w h-2 -n2 --gpus=2", "srun -n1 --preserve-env $MPIRUN -np 2 ./sum")
    assert (lines, code) == (expected(["h-2"] * 2), 0)


def test_a_task_may_run_one_program_after_another(run, hosts):
    a, b = hosts
    lines, code, _ = run(FOUR_RANKS, "srun sh -c './sum && ./sum'")
    assert (lines, code) == (sorted(expected([a, a, b, b]) * 2), 0)


def test_a_lone_task_is_rank_0_of_1(run):
    assert run("-w h-2 --gpus=2", "srun ./sum")[:2] == (expected(["h-2"]), 0)


def test_a_rank_that_aborts_ends_the_step_with_its_code(run):
    assert run(FOUR_RANKS, "srun ./sum abort")[1] == 7


def test_a_rank_that_exits_ends_the_step(run):
    """The code may be a neighbour's, which can notice first and abort."""
    _, code, errors = run(FOUR_RANKS, "srun ./sum exit")
    assert code and "The step is ended" in errors


def test_a_task_that_never_joins_ends_the_step(run):
    _, code, errors = run(FOUR_RANKS, "srun sh -c '[ $SLURM_PROCID = 3 ] || ./sum'")
    assert code == 1
    assert "task 3 ended without MPI_Init" in errors


def test_without_a_server_the_copies_of_rank_0_do_not_pass_in_silence(run):
    lines, code, errors = run(FOUR_RANKS, "srun --mpi=none ./sum")
    if "direct launched" in errors:  # Open MPI 4 refuses to run alone in a step.
        assert code
    else:
        assert (code, [line[:8] for line in lines]) == (0, ["rank 0/1"] * 4)
        assert "is rank 0 of 1" in errors
