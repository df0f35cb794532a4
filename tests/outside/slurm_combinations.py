"""Seeded random combinations of the flags that decide a job's size, variables and file names.

`outcome` submits one to either scheduler. What Slurm leaves to the placement of the moment, such as
which node gets the odd task, is compared as a total.
"""

import random
import re
import shlex

from tests.support.slurm import run_shell

NODES = (*(f"h-{n}" for n in range(1, 5)), *(f"c-{n}" for n in range(1, 5)))
SLURM_LAB = """\
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
NodeName=h-[1-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[16811-16814] CPUs=64 \
RealMemory=524288 Gres=gpu:8
NodeName=c-[1-4] NodeHostname={host} NodeAddr=127.0.0.1 Port=[16821-16824] CPUs=16 RealMemory=65536
PartitionName=gpu Nodes=h-[1-4] Default=YES
PartitionName=cpu Nodes=c-[1-4]
"""
TENURE_LAB = """
hosts = [
    {name = "h", count = 4, gpus = 8, cpus = 64, memory = "512G", pool = "gpu"},
    {name = "c", count = 4, gpus = 0, cpus = 16, memory = "64G", pool = "cpu"},
]
budgets = {lab = 1}
"""
PATTERNS = ("%x", "%u", "%a", "%3a", "%12a", "%t", "%2n", "%s", "%%", "%5x", "%j", "%8A", "%J")
EXPORTS = ("NONE", "ALL,A=1", "A,B=2", 'A="x,y",B=', "ALL,'B=1,2'", "B=[1,2]", "A=it's,B=2")
SAME = (
    "NNODES JOB_NUM_NODES NTASKS NPROCS NTASKS_PER_NODE NTASKS_PER_GPU NTASKS_PER_CORE "
    "CPUS_PER_TASK CPUS_PER_GPU THREADS_PER_CORE GPUS GPUS_PER_NODE GPUS_PER_TASK MEM_PER_GPU "
    "OVERCOMMIT DISTRIBUTION JOB_NAME JOB_PARTITION EXPORT_ENV ARRAY_TASK_ID ARRAY_TASK_COUNT "
    "ARRAY_TASK_MIN ARRAY_TASK_MAX"
)


def combination(seed):
    chance = random.Random(seed)

    def one(likelihood, *choices):
        return [chance.choice(choices)] if chance.random() < likelihood else []

    def number(flag, most):
        return f"--{flag}={chance.randint(1, most)}"

    per_node = f"--gres=gpu:{chance.randint(1, 8)}", number("gpus-per-node", 8)
    gpus = one(0.7, *per_node, number("gpus", 14), number("gpus-per-task", 3))
    cpus = [
        number("cpus-per-task", 4),
        number("mincpus", 8),
        *[number("cpus-per-gpu", 6)] * len(gpus),
    ]
    memory = ["--mem=3G", "--mem=1500", "--mem-per-cpu=700M", *["--mem-per-gpu=2G"] * len(gpus)]
    name = "-".join(chance.sample(PATTERNS, 3))
    return [
        f"--partition={'gpu' if gpus else 'cpu'}",
        *one(0.6, number("nodes", 4)),
        *one(0.5, number("ntasks", 14)),
        *one(0.4, number("ntasks-per-node", 6), *[number("ntasks-per-gpu", 2)] * len(gpus)),
        *gpus,
        *one(0.6, *cpus),
        *one(0.6, *memory),
        *one(0.15, "--exclusive"),
        *one(0.1, "--overcommit"),
        *one(0.2, "--hint=nomultithread", "--threads-per-core=1", "--distribution=cyclic"),
        *one(0.3, "--array=7", "--array=12-12"),
        *one(0.3, *(f"--export={each}" for each in EXPORTS)),
        f"--job-name=seed{seed}",
        "--output=out_" + "".join(one(0.1, "\\")) + name,
    ]


def outcome(flags, folder, env, wrapper=()):
    """What the job got and saw, or None if it was refused."""
    folder.mkdir(parents=True)
    script = "env -0 > seen; scontrol show job $SLURM_JOB_ID | grep ' TRES=' > t; mv t held"
    line = shlex.join(["sbatch", "--parsable", *flags, f"--wrap={script}"])
    wait = """await '[ -e held ]'; await "! squeue -hj $id 2>&- | grep -q ." """
    said = run_shell(f"id=$(A=0 {line} 2>said) && {{ {wait}; echo $id; }}", folder, env, wrapper)
    if not said:
        return None
    seen = dict(each.partition("=")[::2] for each in (folder / "seen").read_text().split("\0"))
    held = dict(re.findall(r"([a-z/]+)=(\w+)", (folder / "held").read_text()))
    (file,) = folder.glob("out_*")
    found = {name: seen.get(f"SLURM_{name}") for name in SAME.split()}
    found |= {name: seen.get(name) for name in "AB"}
    found |= {"file": _without_ids(file.name, flags[-1], seen), "GPUs": held.get("gres/gpu")}
    found["tasks"] = _total(seen["SLURM_TASKS_PER_NODE"])
    assert int(held["cpu"]) == _total(seen["SLURM_JOB_CPUS_PER_NODE"])
    named = " ".join(flags)
    # A job with GPUs has their share of the CPUs and memory that it does not name.
    if re.search("partition=cpu|cpus|per-cpu|exclusive", named):
        found["CPUs"] = held["cpu"]
    if "--mem" in named and "--exclusive" not in named:
        found["memory"] = _mib(held["mem"])
        found |= {name: seen.get(f"SLURM_{name}") for name in ("MEM_PER_NODE", "MEM_PER_CPU")}
    return found


def contradicts(flags, found):
    """For a few rare combinations, Slurm 22.05's own answer goes against one of the flags."""
    given = {name: int(n) for name, n in re.findall(r"--([\w-]+)=(\d+) ", " ".join(flags))}
    nodes, tasks = int(found["NNODES"]), int(found["NTASKS"] or 0)
    gpus = "--exclusive" not in flags and given.get("gpus-per-task", 0) * tasks
    return (
        found["tasks"] < tasks
        or int(found.get("CPUs", 0)) < given.get("mincpus", 0) * nodes
        or ("ntasks" not in given and tasks < given.get("ntasks-per-node", 0) * nodes)
        or bool(gpus and gpus != int(found["GPUs"]))
    )


def _without_ids(name, pattern, seen):
    """Ids differ between the schedulers, so each is replaced by its pattern if it is right."""
    job, array = seen["SLURM_JOB_ID"], seen.get("SLURM_ARRAY_JOB_ID", seen["SLURM_JOB_ID"])
    ids = {"%j": job, "%J": job, "%8A": array.zfill(8)}
    parts = zip(name.removeprefix("out_").split("-"), re.findall(r"%\d*.", pattern), strict=True)
    return "-".join(
        f"the id for {letter}" if ids.get(letter) == got else got for got, letter in parts
    )


def _total(counts):
    return sum(int(n) * int(times or 1) for n, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts))


def _mib(size):
    return int(size[:-1]) << {"M": 0, "G": 10, "T": 20}[size[-1]]
