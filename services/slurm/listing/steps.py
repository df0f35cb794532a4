"""A job's steps, and what it and they really used.

There are two sources. The kernel's exact count for a step comes when the step ends. Agents' samples
cover the whole job while it runs, all its processes together, and those in containers too.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.formats import NewerFormat
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.http.protocol import NotFound
from tenure.services.client.client import Client
from tenure.services.client.errors import Denied, NoCluster
from tenure.services.slurm.components import held_nodes
from tenure.services.slurm.listing.jobs import SlurmJob, format_exit_code
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import format_tres
from tenure.services.slurm.step_records import BATCH, StepRecord, Use, read_records


class SlurmStep(NamedTuple):
    owner: "MeasuredJob"
    record: StepRecord

    @property
    def id(self) -> str:
        return f"{self.owner.id}.{self.record.step}"

    @property
    def nodes(self) -> int:
        return len(expand_hosts(self.record.hosts))

    @property
    def end(self) -> float | None:
        return self.record.end or self.owner.job.ended

    @property
    def elapsed(self) -> int:
        return max(0, int((self.end or self.owner.now) - self.record.start))

    @property
    def exit_code(self) -> str:
        is_script = self.record.step == BATCH
        return self.owner.script_exit_code if is_script else format_exit_code(self.record.code or 0)

    @property
    def state(self) -> str:
        code, job = self.record.code, self.owner
        if not self.exit_code.endswith(":0"):
            return "CANCELLED"
        if self.record.step == BATCH:
            return "CANCELLED" if job.state == "TIMEOUT" else job.accounting_state
        if code is None:
            return "CANCELLED" if job.job.ended else "RUNNING"
        return "FAILED" if code else "COMPLETED"

    @property
    def use(self) -> Use | None:
        """The script's memory is at least the most that the job had on one host."""
        use = self.record.use
        if self.record.step == BATCH and (sampled := self.owner.sampled):
            peak = max(sampled.max_kib, use.max_kib if use else 0)
            return replace(use or Use(), max_kib=peak, total_kib=peak)
        return use

    def tres(self) -> str:
        amounts = {"cpu": self.record.cpus, "gres/gpu": self.record.gpus}
        hosts = set(expand_hosts(self.record.hosts))
        memory = sum(node.memory for node in held_nodes(self.owner.job) if node.host in hosts)
        return format_tres(amounts | {"mem": memory, "node": self.nodes})


class MeasuredJob(SlurmJob):
    """Each source is asked only if something needs it."""

    def __init__(self, entry: SlurmJob, client: Client) -> None:
        super().__init__(entry.job, entry.now, entry.group)
        self.raw_id, self._client = entry.raw_id, client

    @property
    def script_step(self) -> list[SlurmStep]:
        """It is known without asking, but then has no measurements."""
        if self.group or not (self.started and self.notes and self.notes.is_batch):
            return []
        host, cpus, gpus, _ = self.parts[0]
        return [SlurmStep(self, StepRecord(BATCH, BATCH, host, 1, cpus, gpus, self.started))]

    @cached_property
    def steps(self) -> list[SlurmStep]:
        """Those of the last run. Only the job's owner sees them, under its first component."""
        job = self.job
        if self.group or not (self.started and self.notes):
            return []
        records = {each.record.step: each.record for each in self.script_step}
        try:
            chunks = self._client.logs(job.reference, on_gap=lambda _: None)
            output = b"".join(each.data for each in chunks if each.run == job.run)
            records |= {each.step: each for each in read_records(output, job.id)}
        except NewerFormat as error:
            warn(str(error))
        return [SlurmStep(self, record) for record in records.values()]

    @cached_property
    def sampled(self) -> Use | None:
        """Samples are summed over all runs, so their CPU time counts only for a first run."""
        if self.group or not self.started:
            return None
        with suppress(Denied, NoCluster, NotFound):  # In a job, there may be no login.
            usage = Client().usage(job=self.job.reference)[0]
            if peak := (usage.peak_memory_bytes or 0) // 1024:
                return Use(usage.cpu_seconds * (self.job.run == 1), 0, peak, peak)
        return None

    @property
    def use(self) -> Use | None:
        """Each source can only miss something, so the larger counts."""
        counted = sum(filter(None, (each.record.use for each in self.steps)), Use())
        if not (uses := [use for use in (counted, self.sampled) if use and use.max_kib]):
            return None
        peak = max(use.max_kib for use in uses)
        return replace(max(uses, key=lambda use: use.cpu_seconds), max_kib=peak, total_kib=peak)

    @property
    def derived_exit_code(self) -> str:
        codes = (each.record.code or 0 for each in self.steps if each.record.step != BATCH)
        return format_exit_code(max(codes, default=0))
