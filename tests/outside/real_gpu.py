"""Tenure on this machine's real NVIDIA GPUs, which nothing else may be using.

These checks have not yet been run on a GPU, so a failure may be their own fault.

It needs root, and first on PATH the `python` of an environment with the libraries of
`real_trainers.py`, built for CUDA. `nobody` must be able to run that Python, and the tests' own.
"""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tenure.services.cli.commands.accept.jobs import PROGRAM
from tests.outside import real_trainers
from tests.support.criu import path_with_criu
from tests.support.live import TENURE, LiveCluster
from tests.support.waiting import wait_until

PATIENCE_SECONDS = 120
CONFIG = """
[budgets]
lab = 1
[health]
interval = "1s"
[usage]
interval = "1s"
"""
# It saves nothing. Dropout and shuffling make the weights depend on every random number.
TRAIN = """
import hashlib, os, sys, time, torch
torch.manual_seed(1)
layers = torch.nn.Linear(512, 512), torch.nn.Dropout(), torch.nn.Linear(512, 1)
model = torch.nn.Sequential(*layers).cuda()
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)
ballast = torch.ones(2**30, device="cuda")
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(
    torch.randn(8000, 512), 8, shuffle=True, pin_memory=True, num_workers=int(sys.argv[1])
)
for step, batch in enumerate(loader):
    optimizer.zero_grad()
    model(batch.cuda()).square().mean().backward()
    optimizer.step()
    os.write(1, b"step %d\\n" % step)
    time.sleep(0.2 if os.path.exists("slow") else 0)
assert ballast.all()
weights = b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest())
"""
SAVER = """
import ctypes as c, os, signal, subprocess, sys, time, torch
if os.environ["TENURE_RUN"] != "1":
    sys.exit()
ones = torch.ones(1000, device="cuda")
OBSTACLE
signal.signal(signal.SIGTERM, lambda *_: (print("saved", int(ones.sum())), sys.exit(75)))
print("ready", flush=True)
time.sleep(1000)
"""
OBSTACLES = {
    "a-device": 'device = open("/dev/nvidiactl")',
    "a-forked-worker": "os.fork() or (time.sleep(1000), os._exit(0))",
    "a-monitor": 'subprocess.Popen(["nvidia-smi", "dmon"], stdout=2)\ntime.sleep(1)',
    "managed-memory": 'c.CDLL("libcuda.so.1").cuMemAllocManaged(c.byref(c.c_uint64()), 4096, 1)',
}


def accept(*flags):
    argv = ["env", f"PATH={path_with_criu()}", TENURE, "accept", "--json", *flags]
    done = subprocess.run(argv, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    return {each["check"]: each["result"] for each in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize("account", ["nobody", "root"])
def test_the_acceptance_command_passes(account):
    results = accept("--account", account)
    assert results.pop("nccl") != "failed"  # It is not tried with one GPU.
    assert set(results.values()) == {"passed"}


@pytest.fixture(scope="module")
def cluster():
    """Unlike pytest's, its folder is open to `nobody`."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "cluster.toml").write_text(CONFIG)
        env = {"PATH": path_with_criu(), "PYTHONPATH": str(real_trainers.SOURCE)}
        flags = ["--config", folder / "cluster.toml"]
        with LiveCluster(folder, flags=flags, env=env, shared_account=False) as cluster:
            yield cluster


@pytest.fixture
def lab(cluster):
    yield cluster
    for job in cluster.client.jobs():
        cluster.client.cancel(job.id)
        cluster.client.wait(job.id)
    (host,) = cluster.client.hosts()
    assert (host.condition, host.avoided_gpus) == ("well", ()), host.reason


@pytest.fixture
def work(lab):
    folder = Path(tempfile.mkdtemp(dir=lab.folder))
    shutil.chown(folder, "nobody")
    (folder / "train.py").write_text(TRAIN)
    return folder


def submit(lab, work, *arguments):
    env = {"HOME": str(work), "HF_HOME": str(work), "OMP_NUM_THREADS": "1"}
    env["TENURE_TOKEN"] = lab.client.create_token("nobody", budgets=["lab"]).secret
    return lab.submit(*arguments, cwd=work, env=env)


def output_of(lab, job, state="succeeded"):
    view = lab.client.wait(job, timeout=PATIENCE_SECONDS)
    assert view.state == state, f"{view.reason}\n{lab.output(job)}"
    return lab.output(job)


def await_output(lab, job, words):
    def has_them():
        assert lab.client.job(job).state in ("queued", "running"), lab.output(job)
        return words in lab.output(job)

    wait_until(has_them, repr(words), PATIENCE_SECONDS)


def preempt(lab, job):
    """A job that takes every GPU for a moment does it."""
    (host,) = lab.client.hosts()
    rival = lab.client.submit(["true"], gpus=host.gpus, folder=lab.folder)
    assert rival.wait(timeout=PATIENCE_SECONDS).state == "succeeded"
    assert lab.client.job(job).runs[0].outcome == "preempted"


def test_the_doctor_finds_no_fault(lab):
    print(lab.tenure("hosts").stdout)
    print(findings := lab.tenure("doctor").stdout)
    assert "NVIDIA's driver has" in findings
    assert "1 of 1 hosts can suspend" in findings


@pytest.mark.parametrize("gpus", [0, 1])
def test_pytorch_and_nvidia_smi_see_only_the_gpus_granted(lab, work, gpus):
    count = "import torch; print('sees', torch.cuda.device_count(), torch.cuda.is_available())"
    script = f'unset CUDA_VISIBLE_DEVICES; python -c "{count}"; nvidia-smi -L; true'
    output = output_of(lab, submit(lab, work, "--gpus", gpus, "--", "sh", "-c", script))
    assert f"sees {gpus} {bool(gpus)}" in output
    assert output.count("UUID") == gpus


def test_a_jobs_own_cuda_error_fails_it_and_leaves_the_host_well(lab, work):
    """Reading unmapped memory raises an XID."""
    code = "import torch; t = torch.ones(4).cuda(); print(t[torch.tensor([9]).cuda()])"
    job = submit(lab, work, "--gpus", 1, "--", "python", "-c", code)
    assert "CUDA error" in output_of(lab, job, "failed")
    assert len(lab.client.job(job).runs) == 1


def test_parts_of_a_gpu_are_measured_apart(lab, work):
    busy, idle = (
        submit(lab, work, "--gpus", 0.5, "--", *PROGRAM, action, mib, "stop")
        for action, mib in (("work", 4096), ("rest", 256))
    )

    def has_samples():
        usage = [next(iter(lab.client.usage(job=job)), None) for job in (busy, idle)]
        return all(each and each.measured_gpu_seconds >= 5 for each in usage) and usage

    print(usage := wait_until(has_samples, "samples"))
    assert usage[0].mean_load > 0.6 > 0.1 > usage[1].mean_load
    assert usage[0].peak_gpu_memory_bytes > 2**32 > usage[1].peak_gpu_memory_bytes > 2**28


def test_a_run_that_hangs_in_a_kernel_is_ended_with_its_stack(lab, work):
    (work / "hang.py").write_text(
        "import torch\nprint('imported')\ntorch.ones(1).cuda()\nprint('hanging')\n"
        "torch.cuda._sleep(10**11)\ntorch.cuda.synchronize()\n"
    )
    job = submit(lab, work, "--gpus", 1, "--stall-timeout", "10s", "--", "python", "hang.py")
    assert re.search(r"(?s)hanging.*synchronize", output_of(lab, job, "failed"))
    assert lab.client.job(job).stalled


def test_the_acceptance_commands_nccl_program_runs_on_any_number_of_gpus(lab, work):
    find = "import nvidia.nccl as n; print(n.__path__[0] + '/lib/libnccl.so.2')"
    library = subprocess.check_output(["python", "-c", find], text=True).strip()
    gpus = lab.client.hosts()[0].gpus
    job = submit(lab, work, "--gpus", gpus, "--", *PROGRAM, "reduce", library)
    assert "NCCL 2." in output_of(lab, job)


@pytest.mark.parametrize(
    ("library", "launcher"),
    [
        pytest.param("Hugging Face's Trainer", ["torchrun"], id="transformers"),
        pytest.param("Lightning", ["python"], id="lightning"),
        pytest.param("accelerate", ["accelerate", "launch"], id="accelerate"),
        pytest.param("JAX", ["python"], id="jax"),
    ],
)
def test_a_recipe_keeps_the_work_across_a_preemption(lab, work, library, launcher):
    script = real_trainers.script(library).replace("use_cpu=True, ", "").replace("cpu=True", "")
    script = script.replace("model(torch.ones(4))", "model(torch.ones(4).cuda())")
    (work / "train.py").write_text(script)
    flags = [
        "--gpus",
        1,
        "--min-runtime",
        0,
        *([] if library == "accelerate" else ["--saves-work"]),
    ]
    job = submit(lab, work, *flags, "--", *launcher, "train.py")
    await_output(lab, job, "run 1 step 3 ")
    wait_until(lambda: any(u.peak_gpu_memory_bytes for u in lab.client.usage(job=job)), "GPU use")
    preempt(lab, job)
    output = output_of(lab, job)
    first, second = (real_trainers.steps_of(lab, job, run, 1) for run in (1, 2))
    assert second[0] - first[-1] in (0, 1), output
    assert second == list(range(second[0], real_trainers.STEPS))


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(["python", "train.py", 0], id="plain"),
        pytest.param(["torchrun", "train.py", 0], id="nccl"),
    ],
)
def test_a_trainer_that_saves_nothing_is_suspended_and_ends_with_the_same_weights(
    lab, work, command
):
    """Its GPU holds more than its --memory, and all of that passes through the process."""
    flags = ["--gpus", 1, "--min-runtime", 0, "--memory", "4G"]
    (work / "slow").touch()
    job = submit(lab, work, *flags, "--", *command)
    await_output(lab, job, "step 3\n")
    preempt(lab, job)
    (work / "slow").unlink()
    output = output_of(lab, job)
    print(runs := lab.client.job(job).runs, re.sub(r"step \d+\n", "", output))
    assert [(run.suspended, run.restored) for run in runs] == [(True, False), (False, True)]
    assert re.findall(r"step (\d+)", output) == list(map(str, range(1000)))
    undisturbed = output_of(lab, submit(lab, work, *flags, "--", *command))
    assert re.search(r"weights \w+", undisturbed)[0] in output


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_run_whose_dump_fails_can_still_read_its_gpu_on_its_stop_signal(lab, work, obstacle):
    (work / "saver.py").write_text(SAVER.replace("OBSTACLE", OBSTACLES[obstacle]))
    job = submit(lab, work, "--gpus", 1, "--min-runtime", 0, "--", "python", "saver.py")
    await_output(lab, job, "ready")
    preempt(lab, job)
    print(output := output_of(lab, job))
    assert "could not be suspended" in output
    assert "saved 1000" in output
