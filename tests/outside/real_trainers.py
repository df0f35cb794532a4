"""The manual's recipes, under the real libraries. Their `python` must be first on PATH.

Each script is a tiny model, followed by the manual's own text. It prints the step that it is about
to take, and is slow only in its first run, so that the preemption always comes in time.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.docs.manual import PAGES
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

SOURCE = Path(__file__).parents[2] / "src"
PATIENCE_SECONDS = 300
STEPS = 300
GANG = ["--gpus", "2", "--hosts", "2"]

COMMON = f"""
import os, sys, time
from pathlib import Path
steps = {STEPS}
def report(step, rank, ranks):
    run = os.environ["TENURE_RUN"]
    if rank == 0:
        os.write(1, f"run {{run}} step {{step}} of {{ranks}} ranks\\n".encode())
    time.sleep(0.5 if run == "1" else 0)
"""
HUGGING_FACE = """
import torch, transformers
class Model(torch.nn.Linear):
    def forward(self, x):
        report(trainer.state.global_step, args.process_index, args.world_size)
        return {"loss": super().forward(x).square().mean()}
args = transformers.TrainingArguments(
    "checkpoints", max_steps=steps, use_cpu=True, disable_tqdm=True, enable_jit_checkpoint=True
)
trainer = transformers.Trainer(Model(4, 1), args, train_dataset=[{"x": torch.ones(4)}] * 640)
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, x):
        report(self.global_step, self.global_rank, self.trainer.world_size)
        return self.layer(x).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
model, loader = Model(), torch.utils.data.DataLoader(torch.ones(1000, 4))
hosts = int(os.environ["TENURE_HOST_COUNT"])
options = dict(max_steps=steps, num_nodes=hosts, devices=1, enable_progress_bar=False, logger=False)
"""
ACCELERATE = """
import accelerate, torch
from tenure import CheckpointTimer
accelerator = accelerate.Accelerator(cpu=True)
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01))
def train(step):
    report(step, accelerator.process_index, accelerator.num_processes)
    optimizer.zero_grad()
    accelerator.backward(model(torch.ones(4)).square().mean())
    optimizer.step()
"""
JAX_IMPORTS = "from os import getenv\nimport jax, orbax.checkpoint as ocp\n"
JAX_MODEL = """
everywhere = jax.NamedSharding(jax.make_mesh([jax.device_count()], ["hosts"]), jax.P())
state = jax.jit(lambda: {"steps": jax.numpy.zeros(())}, out_shardings=everywhere)()
options = ocp.CheckpointManagerOptions(save_interval_steps=1000)
def train(state, step):
    report(int(state["steps"]), jax.process_index(), jax.process_count())
    return {"steps": state["steps"] + 1}
"""


def recipe(heading):
    section = PAGES["researchers.md"].path.read_text().split(f"\n#### {heading}\n")[1]
    return re.findall(r"(?ms)^```python\n(.*?)^```$", section.split("\n###")[0])


def script(library):
    if library == "JAX":
        joining, loop = recipe(library)
        return COMMON + JAX_IMPORTS + joining + JAX_MODEL + loop
    models = {"Hugging Face's Trainer": HUGGING_FACE, "Lightning": LIGHTNING}
    return COMMON + models.get(library, ACCELERATE) + "".join(recipe(library))


@pytest.fixture
def lab(tmp_path):
    assert shutil.which("accelerate"), "put the libraries' bin on PATH: see CONTRIBUTING.md"
    env = {"PYTHONPATH": str(SOURCE), "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    with LiveCluster(tmp_path, pretend_config(hosts=2), env=env) as lab:
        yield lab


def steps_of(lab, job, run, ranks):
    return [int(n) for n in re.findall(rf"run {run} step (\d+) of {ranks} ranks", lab.output(job))]


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize(
    ("library", "launcher"),
    [
        pytest.param("Hugging Face's Trainer", ["accelerate", "launch"], id="transformers"),
        pytest.param("Lightning", ["python"], id="lightning"),
        pytest.param("accelerate", ["accelerate", "launch"], id="accelerate"),
        pytest.param("JAX", ["python"], id="jax"),
    ],
)
def test_a_recipe_keeps_the_work_across_a_preemption(lab, library, launcher, hosts):
    (lab.folder / "train.py").write_text(script(library))
    flags = ["--gpus", hosts, "--hosts", hosts, "--min-runtime", "0"]
    flags += [] if library == "accelerate" else ["--saves-work"]
    job = lab.submit(*flags, "--", *launcher, "train.py")

    def has_trained():
        assert lab.client.job(job).state in ("queued", "running"), lab.output(job)
        return 3 in steps_of(lab, job, 1, hosts)

    wait_until(has_trained, "a few steps", PATIENCE_SECONDS)
    lab.client.submit(["true"], gpus=16, folder=lab.folder)
    assert lab.client.wait(job, timeout=PATIENCE_SECONDS).state == "succeeded", lab.output(job)

    first, second = (steps_of(lab, job, run, hosts) for run in (1, 2))
    assert second[0] - first[-1] in (0, 1), lab.output(job)  # It may repeat the step under way.
    assert second == list(range(second[0], STEPS))
    assert [(run.outcome, run.work_lost) for run in lab.client.job(job).runs] == [
        ("preempted", 0),
        ("finished", 0),
    ]


def test_accelerate_starts_a_rank_for_each_gpu(lab):
    """Where it sees several GPUs, it turns `--multi_gpu` on by itself."""
    (lab.folder / "train.py").write_text(COMMON + ACCELERATE + "train(0); train(1)")
    launch = ["accelerate", "launch", "--multi_gpu", "train.py"]
    job = lab.submit("--gpus", "4", "--hosts", "2", "--", *launch)
    assert lab.client.wait(job, timeout=PATIENCE_SECONDS).state == "succeeded", lab.output(job)
    assert steps_of(lab, job, 1, ranks=4) == [0, 1]


def test_accelerate_in_a_script_fails_rather_than_train_alone(lab):
    (lab.folder / "train.py").write_text(script("accelerate"))
    job = lab.submit(*GANG, "--", "sh", "-c", "accelerate launch train.py; exit $?")
    assert lab.client.wait(job, timeout=PATIENCE_SECONDS).state == "failed"
    assert "started a lone copy" in lab.tenure("job", job).stdout
