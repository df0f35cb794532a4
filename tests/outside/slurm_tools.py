"""Unmodified dask-jobqueue and Snakemake run their work. TEST_TOOLS names their `bin` folder."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.slurm import slurm_lab
from tests.support.waiting import wait_until

DASK = """
import os
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
with SLURMCluster(
    queue="cpu", account="other", cores=2, processes=1, memory="2GB", walltime="00:10:00",
    log_directory="logs", scheduler_options=loopback,
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    jobs = client.run(lambda: os.environ["SLURM_JOB_ID"])
    print("result", sum(client.gather(client.map(lambda n: n * n, range(10)))), len(set(jobs.values())))
"""  # noqa: E501
SNAKEFILE = """
rule all:
    input: "total"

rule square:
    output: "square-{n}"
    resources: runtime=5, mem_mb=500
    shell: "test -n $SLURM_JOB_ID; echo $(({wildcards.n} * {wildcards.n})) > {output}"

rule total:
    input: expand("square-{n}", n=(2, 3))
    output: "total"
    threads: 2
    resources: runtime=5, mem_mb=500, gpu=2, slurm_partition="gpu", slurm_account="other"
    shell: "echo $(cat {input}) $CUDA_VISIBLE_DEVICES > {output}"

rule broken:
    output: "never"
    resources: runtime=5, mem_mb=500
    shell: "exit 3"
"""
SNAKEMAKE = "snakemake --executor slurm --jobs 4 --slurm-init-seconds-before-status-checks 2"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    tools = os.environ.get("TEST_TOOLS", "")
    assert Path(tools, "snakemake").exists(), "set TEST_TOOLS: see CONTRIBUTING.md"
    with slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        lab.env["PATH"] = f"{tools}:{lab.env['PATH']}"
        yield lab


def run(slurm, folder, *words):
    done = subprocess.run(words, cwd=folder, env=slurm.env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_dask_scales_to_two_jobs_computes_and_cancels_them(slurm, tmp_path):
    code, said = run(slurm, tmp_path, "python", "-c", DASK)
    assert code == 0, said
    assert "result 285 2" in said
    wait_until(lambda: not slurm.client.jobs(), "the workers to end")


@pytest.mark.parametrize(
    "flags", ["", "--slurm-status-command=squeue", "--slurm-array-jobs=square"]
)
def test_snakemake_runs_a_workflow(slurm, tmp_path, flags):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    code, said = run(slurm, tmp_path, *f"{SNAKEMAKE} {flags}".split())
    assert code == 0, said
    assert re.fullmatch(r"4 9 \d,\d\n", (tmp_path / "total").read_text())


def test_snakemake_learns_that_a_job_failed(slurm, tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    code, said = run(slurm, tmp_path, *SNAKEMAKE.split(), "never")
    assert code != 0
    assert "SLURM status is: 'FAILED'" in said, said
