"""Gives a home a long past: jobs decided by the real core, journaled, and projected into SQL.

No process is run for them, and of the log's topics only the journal is written.
"""

import time
from itertools import count

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.database import Database
from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.avro.codec import STEPS
from tenure.schemas.jobs import Command, Ending, JobRequest
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import DAY, SECOND
from tenure.services.policy.core import POLICY_VERSION, decide
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.events import topic_of
from tenure.streams.journal import journal_message

JOBS_PER_DAY = 10_000
USERS = 4


class Past:
    """Waves of one-GPU jobs fill the hosts and end, at a steady pace, up to the present."""

    def __init__(self, cluster_file, jobs):
        self._file, self._jobs = cluster_file, jobs
        self._cluster = Cluster()
        self._now = int(time.time() * SECOND) - jobs * DAY // JOBS_PER_DAY
        self._numbers, self._offsets, self._previous = count(1), count(), ""

    def steps(self):
        hosts = self._file.hosts
        yield self._step([e.ConfigChanged(self._file.config, "admin"), *map(e.HostJoined, hosts)])
        wave = sum(host.gpus for host in hosts)
        for first in range(0, self._jobs, wave):
            numbers = range(first, min(first + wave, self._jobs))
            yield self._step(list(map(_submission, numbers)))
            self._now += len(numbers) * DAY // JOBS_PER_DAY
            yield self._step(list(map(_exit, self._cluster.live.values())))
        assert (self._cluster.last_job, self._cluster.live) == (self._jobs, {})

    def _step(self, events):
        answers, cycle, _ = decide(self._cluster, self._now, events)
        intakes = tuple(
            Intake(topic_of(event).value, next(self._offsets), event, answer)
            for event, answer in zip(events, answers, strict=True)
        )
        head = next(self._numbers), self._previous, 0, self._now, POLICY_VERSION, "past"
        stored = journal_message(STEPS.encode(Step(*head, intakes, cycle)))
        self._previous = stored.key.decode()
        return stored


def _submission(number):
    user = f"user-{number % USERS}"
    command = Command(("python", "train.py", f"--seed={number}"), f"/home/{user}")
    return e.JobSubmitted(JobRequest(user, command, gpus=1, key=f"{number:032x}"))


def _exit(job):
    return e.RunExited(job.id, 1, job.run.hosts[0], Ending.EXITED, 0)


async def write_journal(home, cluster_file, jobs):
    home.path.mkdir(0o700, parents=True)
    log = await EmbeddedLog.open(home.log_file)
    async with log.lead() as writer:
        for step in Past(cluster_file, jobs).steps():
            await writer.commit([step])
    await log.close()


async def project(home):
    """Bring SQL and the snapshots level with the journal, from wherever they were left."""
    log, database = await EmbeddedLog.open(home.log_file), await Database.open(home.database_file)
    await Processor(log, database, home.snapshots).handle_once([])
    await database.close()
    await log.close()
