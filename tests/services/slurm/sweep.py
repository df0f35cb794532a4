"""A user of submitit, which knows nothing of Tenure. `python sweep.py NAME` runs one function."""

import sys
import time
from pathlib import Path

import submitit


def executor(**parameters):
    chosen = submitit.AutoExecutor("logs")
    assert chosen.cluster == "slurm"
    chosen.update_parameters(timeout_min=60, **parameters)
    return chosen


def announce(job):
    Path("id.partial").write_text(job.job_id)
    Path("id.partial").rename("id")


def whereabouts():
    place = submitit.JobEnvironment()
    return place.global_rank, place.node, place.num_tasks, len(place.hostnames)


class Trainer:
    """It works for ever, unless it has come back from a checkpoint."""

    def __init__(self):
        self.steps = 0

    def __call__(self):
        if self.steps:
            return "resumed"
        self.steps = 1
        Path("up").touch()
        while True:
            time.sleep(0.05)

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def function_and_array():
    gang = executor(nodes=2, tasks_per_node=1, gpus_per_node=1, mem_gb=2).submit(whereabouts)
    tasks = executor(slurm_array_parallelism=2).map_array(pow, [2, 3, 4], [2, 2, 2])
    print(gang.results(), [task.result() for task in tasks])


def preempted():
    job = executor(gpus_per_node=1, slurm_additional_parameters={"hold": True}).submit(Trainer())
    announce(job)
    print(job.result())


def cancelled():
    job = executor().submit(Trainer())
    while not Path("up").exists():
        time.sleep(0.05)
    announce(job)
    before = job.get_info(mode="force")["State"]
    job.cancel()
    print(before, job.get_info(mode="force")["State"].split()[0], job.done())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
