"""The SLURM_ variables that a batch script and its tasks see, by the flags that bring them."""

from tests.support.slurm import slurm_lab

SCRIPT = "env > script.env; srun -n1 env > task.env"
REQUEUED_ONCE = '[ "$TENURE_RUN" = 1 ] && scontrol requeue "$TENURE_JOB_ID" && sleep 1000; '
FLAGS = (
    "--array=0 --time=5 --job-name=a --open-mode=append",
    "--gpus=1 --ntasks-per-gpu=1 --cpus-per-gpu=1 --mem-per-gpu=1G",
    "--gpus-per-node=1 --ntasks-per-node=1 --mem=1G",
    "--gpus-per-task=1 --ntasks=1 --cpus-per-task=1 --mem-per-cpu=1G",
)


def describe(folder):
    cases = {"any job": ("", SCRIPT), "a requeued job": ("", REQUEUED_ONCE + SCRIPT)}
    cases |= {f"a job with {flags}": (flags, SCRIPT) for flags in FLAGS}
    with slurm_lab(folder) as lab:
        lab.env = {name: value for name, value in lab.env.items() if not name.startswith("SLURM")}
        jobs = {}
        for number, (case, (flags, script)) in enumerate(cases.items()):
            (place := folder / str(number)).mkdir()
            jobs[case] = lab.sbatch(place, flags, script), place
        seen = {case: _seen(lab, *job) for case, job in jobs.items()}
    for case, names in seen.items():
        own = names if case == "any job" else names - seen["any job"]
        yield from (f"in {case}, {line}" for line in sorted(own))


def _seen(lab, job, place):
    assert lab.client.wait(job).state == "succeeded", (place / "out").read_text()
    return {
        f"the {viewer} sees {line.partition('=')[0]}"
        for viewer in ("script", "task")
        for line in (place / f"{viewer}.env").read_text().splitlines()
        if line.startswith("SLURM")
    }
