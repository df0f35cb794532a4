"""Unmodified tools run their work through Slurm's commands. TEST_TOOLS names their `bin` folder."""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.slurm import isolated_slurm_lab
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
LIGHTNING = """
import os, time
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        time.sleep(0.05)
        return self.layer(batch).sum()

    def on_train_batch_end(self, *_):
        with open(f"steps-{self.global_rank}-{os.environ['TENURE_RUN']}", "a") as steps:
            print(self.global_step, file=steps)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

nodes = int(os.environ["SLURM_NNODES"])
trainer = lightning.Trainer(accelerator="cpu", devices=1, num_nodes=nodes, max_steps=200)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(1000, 1)))
"""
HYDRA = """
import os, pathlib
import hydra

@hydra.main(version_base=None)
def main(config):
    gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    pathlib.Path(f"square-{config.n}").write_text(f"{config.n ** 2} {len(gpus)}")

if __name__ == "__main__":
    main()
"""
# A head on the first node, a worker on each other, and then the driver.
RAY_SCRIPT = """
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
ip=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" hostname -I | cut -d " " -f 1)
size="--num-cpus $SLURM_CPUS_PER_TASK --num-gpus $SLURM_GPUS_PER_TASK "
size+="--object-store-memory 100000000"
srun --nodes=1 --ntasks=1 -w "${nodes[0]}" ray start --head --node-ip-address=$ip --port=6379 \\
  --include-dashboard=false --temp-dir=$RAY_FOLDER $size --block &
until grep -q "Ray runtime started" out; do kill -0 $! || exit; sleep 0.5; done
for node in "${nodes[@]:1}"; do
  srun --nodes=1 --ntasks=1 -w $node ray start --address $ip:6379 --node-ip-address=$ip \\
    $size --block &
done
RAY_ADDRESS=$ip:6379 python -u driver.py $ip
"""
RAY_DRIVER = """
import os, sys, ray

@ray.remote(num_gpus=2)
class Holder:
    def where(self):
        return os.environ["SLURMD_NODENAME"]

ray.init(_node_ip_address=sys.argv[1])
holders = [Holder.remote() for _ in range(2)]
print("result", *sorted(ray.get([each.where.remote() for each in holders])))
"""
PIPELINE = """
process square {
    executor 'slurm'
    time '5m'
    clusterOptions '--gpus=1 --hold'
    ARRAY
    input: val n
    output: path 'square'
    script: "echo ${n * n} >> square; touch $launchDir/up-$n; [ -e $launchDir/go ] || sleep 600"
}

workflow {
    square(channel.of(2, 3)).collectFile(name: 'squares', sort: true, storeDir: launchDir)
}
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    tools = os.environ.get("TEST_TOOLS", "")
    assert Path(tools, "snakemake").exists(), "set TEST_TOOLS: see CONTRIBUTING.md"
    with isolated_slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        lab.env["PATH"] = f"{tools}:{lab.env['PATH']}"
        lab.env |= {"RAY_USAGE_STATS_ENABLED": "0", "NXF_OFFLINE": "true", "OMP_NUM_THREADS": "1"}
        lab.env["RAY_AUTH_TOKEN"] = os.urandom(32).hex()
        yield lab


@pytest.fixture(autouse=True)
def no_jobs_left(slurm):
    yield
    slurm.empty()


def run(slurm, folder, *words):
    done = subprocess.run(
        words, cwd=folder, env=slurm.env, capture_output=True, text=True, timeout=300
    )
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


def steps_in(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


@pytest.mark.parametrize("nodes", [1, 2])
def test_lightning_requeues_itself_when_preempted_and_loses_no_step(slurm, tmp_path, nodes):
    (tmp_path / "train.py").write_text(LIGHTNING)
    flags = f"-H -N{nodes} --ntasks-per-node=1 --gres=gpu:1 --signal=SIGUSR1@90"
    # The names of pretend hosts do not resolve.
    job = slurm.unprotect(
        slurm.sbatch(tmp_path, flags, "MASTER_ADDR=127.0.0.1 srun python train.py")
    )
    wait_until(lambda: len(steps_in(tmp_path / "steps-0-1")) > 20, "the first steps")
    done_before = steps_in(tmp_path / "steps-0-1")[-1]
    slurm.client.submit(["true"], gpus=16)
    outcomes = [run.outcome for run in slurm.client.wait(job).runs]
    print(said := (tmp_path / "out").read_text())
    assert outcomes == ["preempted", "finished"]
    assert "Handling auto-requeue signal" in said
    assert "Received SIGTERM" in said  # Only its own `scontrol requeue` brings that.
    for rank in range(nodes):
        first, second = (steps_in(tmp_path / f"steps-{rank}-{run}") for run in (1, 2))
        print(
            f"rank {rank} had done {done_before}, stopped after {first[-1]}, resumed at {second[0]}"
        )
        assert done_before < second[0] <= first[-1] + 2
        assert second == list(range(second[0], 201))


def test_hydra_sweeps_through_its_submitit_launcher(slurm, tmp_path):
    (tmp_path / "app.py").write_text(HYDRA)
    launcher = "hydra/launcher=submitit_slurm hydra.launcher.gpus_per_node=2"
    code, said = run(slurm, tmp_path, *f"python app.py --multirun +n=2,3 {launcher}".split())
    assert code == 0, said
    assert [(tmp_path / f"square-{n}").read_text() for n in (2, 3)] == ["4 2", "9 2"]


def test_ray_starts_a_cluster_on_the_jobs_nodes(slurm, tmp_path):
    (tmp_path / "driver.py").write_text(RAY_DRIVER)
    flags = "-t 3 -N2 --tasks-per-node=1 --cpus-per-task=2 --gpus-per-task=2 --exclusive"
    with tempfile.TemporaryDirectory() as short:  # The paths of its sockets have a limit.
        ended = slurm.client.wait(slurm.sbatch(tmp_path, flags, f"RAY_FOLDER={short}{RAY_SCRIPT}"))
    print(said := (tmp_path / "out").read_text())
    assert ended.state == "succeeded"
    assert "result h-1 h-2" in said


@pytest.mark.parametrize("array", ["", "array 2"])
def test_a_nextflow_pipeline_survives_the_preemption_of_its_tasks(slurm, tmp_path, array):
    (tmp_path / "main.nf").write_text(PIPELINE.replace("ARRAY", array))
    command = "env", f"NXF_HOME={tmp_path}/home", "nextflow", "run", "main.nf", "-with-trace"
    with ThreadPoolExecutor() as background:
        pipeline = background.submit(run, slurm, tmp_path, *command)

        def submitted():
            assert not pipeline.done(), pipeline.result()
            return len(slurm.sh("squeue -hr", tmp_path).splitlines()) == 2

        wait_until(submitted, "both tasks")
        jobs = [slurm.unprotect(id) for id in {job.array or job.id for job in slurm.client.jobs()}]
        wait_until(lambda: len(list(tmp_path.glob("up-*"))) == 2, "both tasks to start")
        (tmp_path / "go").touch()
        slurm.client.submit(["sleep", "10"], gpus=16).wait()  # Nextflow looks every 5 seconds.
        code, said = pipeline.result()
    assert code == 0, said
    assert sorted((tmp_path / "squares").read_text().split()) == ["4", "9"]
    task = slurm.client.job(f"{jobs[0]}_0" if array else jobs[0])
    assert [run.outcome for run in task.runs] == ["preempted", "finished"]
