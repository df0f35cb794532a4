"""A Hugging Face Trainer that saves nothing, under real CRIU. Its `python` must be on PATH."""

import re

from tests.support.criu import path_with_criu
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

PATIENCE_SECONDS = 300
STEPS = 400
# Dropout and shuffling make the weights depend on every random number, and each epoch has new
# loaders. It is slow while the file `slow` exists, so that both preemptions come in time.
TRAIN = f"""
import hashlib, os, time, torch, transformers
class Report(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        print("step", state.global_step)
        time.sleep(0.5 if os.path.exists("slow") else 0)
transformers.set_seed(1)
config = transformers.GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2)
model = transformers.GPT2LMHeadModel(config)
data = [dict(input_ids=row, labels=row) for row in torch.randint(64, (800, 16))]
args = transformers.TrainingArguments(
    "out", max_steps={STEPS}, save_strategy="no", dataloader_num_workers=2, disable_tqdm=True
)
transformers.Trainer(model, args, train_dataset=data, callbacks=[Report]).train()
weights = b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
"""


def steps(lab, job):
    return [int(number) for number in re.findall(r"(?m)^step (\d+)$", lab.output(job))]


def await_more_steps(lab, job):
    """Returns the host that took them."""
    enough = len(steps(lab, job)) + 3

    def has_enough():
        assert lab.client.job(job).state in ("queued", "running"), lab.output(job)
        return len(steps(lab, job)) >= enough

    wait_until(has_enough, "more steps", PATIENCE_SECONDS)
    (host,) = lab.client.job(job).runs[-1].hosts
    return host


def await_end_of(lab, job, run):
    wait_until(lambda: lab.client.job(job).runs[run - 1].outcome, "the dump", PATIENCE_SECONDS)


def weights(lab, job):
    assert lab.client.wait(job, timeout=PATIENCE_SECONDS).state == "succeeded", lab.output(job)
    return re.search(r"weights (\w{64})", lab.output(job))[1]


def test_it_moves_twice_and_ends_with_the_same_weights(tmp_path):
    env = {"PATH": path_with_criu(), "OMP_NUM_THREADS": "1"}
    (tmp_path / "train.py").write_text(TRAIN)
    with LiveCluster(tmp_path, pretend_config(hosts=2), env=env) as lab:
        train = ["--gpus", "1", "--min-runtime", "0", "--", "python", "train.py"]
        undisturbed = weights(lab, lab.submit(*train))
        (tmp_path / "slow").touch()
        job = lab.submit(*train)

        first = await_more_steps(lab, job)
        rival = lab.submit("--gpus", "16", "--", "sleep", "1000")
        await_end_of(lab, job, run=1)
        lab.tenure("drain", first)
        lab.tenure("cancel", rival)

        second = await_more_steps(lab, job)
        lab.tenure("undrain", first)
        lab.tenure("drain", second)
        await_end_of(lab, job, run=2)
        (tmp_path / "slow").unlink()

        assert weights(lab, job) == undisturbed
        assert steps(lab, job) == list(range(1, STEPS + 1)), lab.output(job)
        runs = lab.client.job(job).runs
        assert [(*run.hosts, run.restored, run.suspended, run.work_lost) for run in runs] == [
            (first, False, True, 0),
            (second, True, True, 0),
            (first, True, False, 0),
        ]
        assert not list((tmp_path / "out").glob("*"))
