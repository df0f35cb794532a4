"""A pretend cluster with Slurm's commands, and transcripts that real Slurm must pass too.

A transcript is lines of `$ COMMAND`, continued by `> `, each followed by what it prints and, if
it fails, by `[CODE]`. One shell runs them all. Job ids, times, the user and the folder are masked.
"""

import ctypes
import getpass
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.live import LiveCluster
from tests.support.network import Network
from tests.support.waiting import PATIENCE_SECONDS, wait_until

TRANSCRIPTS = sorted((Path(__file__).parents[1] / "services/slurm/transcripts").glob("*.txt"))
CONFIG = """
[[hosts]]
name = "h"
count = 2
gpus = 8
cpus = 64
memory = "512G"
gpu_model = ""
pool = "gpu"

[[hosts]]
name = "c"
gpus = 0
cpus = 16
memory = "64G"
pool = "cpu"

[budgets]
lab = 1
other = 1

[policy]
grace = "8s"
"""
FIRST_ID = 701  # Nothing else in a transcript is a number from 700 to 999.
PRELUDE = """
exec 2>&1
await() { for _ in $(seq 900); do eval "$1" && return; sleep 0.1; done; echo "gave up on $1"; }
"""
MARK = "--- next ---"
MASKS = {
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "YYYY-MM-DDTHH:MM:SS",
    r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}": "DATE",
    r"(?<![\d:])0:[0-5]\d(?= )": "0:SS",
    r"(?<!\d)(0*)[7-9]\d\d(?!\d)": r"\1JOB",
    r" +$": "",  # Editors drop them.
}


class SlurmLab(LiveCluster):
    def sh(self, script, folder, env=None):
        """What a line of shell prints, where `await CONDITION` is defined."""
        return run_shell(script, folder, self.env | (env or {}))

    def sbatch(self, folder, flags, script):
        (folder / "job.sh").write_text(f"#!/bin/bash\n{script}\n")
        return int(self.sh(f"sbatch --parsable -o out {flags} job.sh", folder))

    def unprotect(self, held_job, **terms):
        """Release a job with no minimum runtime. Slurm's flags cannot ask for under a minute."""
        self.client.change(held_job, min_runtime=0, **terms)
        return self.client.release(held_job).id

    def empty(self):
        for job in self.client.jobs():
            self.client.cancel(job.reference)
        wait_until(lambda: not self.client.jobs(), "all jobs to end")


@contextmanager
def slurm_lab(folder, config=CONFIG):
    with SlurmLab(folder, config) as lab:
        lab.tenure("slurm", "install", folder / "bin")
        lab.env["PATH"] = f"{folder / 'bin'}:{lab.env['PATH']}"
        lab.client.submit(["true"], array=range(FIRST_ID - 1), hold=True).cancel()
        yield lab


@contextmanager
def isolated_slurm_lab(folder):
    """For programs that listen on every address, or look for other hosts. It needs root.

    This thread, and all that it starts meanwhile, is on a network that reaches nothing else.
    """
    network = Network()
    with Path("/proc/thread-self/ns/net").open() as before:
        with Path(f"/proc/{network.head.pid}/ns/net").open() as inside:
            _enter_network(inside)
        try:
            # Some programs take no loopback device for a network.
            network.head.ip(
                "link add name eth0 type veth peer name eth1", "address add 10.0.0.1/24 dev eth0"
            )
            network.head.ip("link set dev eth0 up", "link set dev eth1 up")
            with slurm_lab(folder) as lab:
                yield lab
        finally:
            _enter_network(before)
            network.close()


def _enter_network(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0, "this check needs root"


def run_shell(script, folder, env, wrapper=()):
    return subprocess.run(
        [*wrapper, "bash", "-c", PRELUDE + script],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
    ).stdout


def without_user(printed, user):
    """The name is masked only in its own fields, since any other word may be the same."""
    in_column = re.escape(f"{user:>8.8}")  # of `squeue`, just before the state
    printed = re.sub(rf"(?m)(?<=^.{{37}} ){in_column}(?= +[A-Z]+ )", "    user", printed)
    return re.sub(rf"(?<=\|){re.escape(user)}(?=\|R\|RUNNING|\|lab\|/HERE)", "user", printed)


def replay(transcript, folder, env, wrapper=()):
    """The transcript again, with what its commands print now."""
    entries = re.findall(r"^((?:\n|#.*\n)*)(\$ .*\n(?:>.*\n)*)", transcript, re.MULTILINE)
    commands = (re.sub(r"(?m)^[$>] ?", "", command) for _, command in entries)
    script = "".join(f'{each}s=$?; [ $s = 0 ] || echo "[$s]"; echo "{MARK}"\n' for each in commands)
    printed = run_shell(script, folder, env, wrapper).replace(str(folder), "/HERE")
    printed = without_user(printed, getpass.getuser())
    for pattern, mask in MASKS.items():
        printed = re.sub(pattern, mask, printed, flags=re.MULTILINE)
    answers = printed.split(f"{MARK}\n")
    return "".join("".join(entry) + answer for entry, answer in zip(entries, answers, strict=False))
