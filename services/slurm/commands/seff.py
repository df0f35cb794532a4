"""`seff`: how much of what a job held it really used."""

from collections.abc import Iterator
from contextlib import suppress

from tenure.schemas.errors import BadInput
from tenure.services.client.client import Client
from tenure.services.client.errors import Denied, NoCluster
from tenure.services.slurm.job_ids import client_for, parse_job_ids, references_of
from tenure.services.slurm.listing.jobs import select_jobs
from tenure.services.slurm.listing.steps import MeasuredJob
from tenure.services.slurm.messages import printable
from tenure.services.slurm.notation import format_elapsed
from tenure.services.slurm.options import CLUSTER, FlagParser, flags

OPTIONS = FlagParser("seff ID...", flags("d/debug"))


def run(words: list[str]) -> None:
    _, others = OPTIONS.read(words)
    if not (selectors := parse_job_ids(" ".join(others))):
        raise BadInput("no job is named. Write: seff 812")
    client = client_for(*references_of(selectors))
    entries = [each for each in select_jobs({}, selectors, None, fold=True) if not each.group]
    if not entries:
        raise BadInput(f"Job not found: {' '.join(others)}. `sacct` lists your jobs.")
    reports = (_report(MeasuredJob(entry, client)) for entry in entries)
    print("\n\n".join("\n".join(map(printable, report)) for report in reports))


def _report(entry: MeasuredJob) -> Iterator[str]:
    """A heterogeneous job is measured as a whole."""
    job, parts = entry.job, [node for each in entry.components() for node in each.parts]
    cpus, memory = sum(node.cpus for node in parts), max(node.memory for node in parts)
    yield f"Job ID: {entry.raw_id}"
    yield from [f"Array Job ID: {entry.id}"] if job.array else ()
    yield f"Cluster: {CLUSTER}"
    yield f"User/Group: {job.user}/{job.budget}"
    code = f" (exit code {entry.exit_code.partition(':')[0]})" if job.ended else ""
    yield f"State: {entry.accounting_state}{code}"
    yield "Cores: 1" if cpus == 1 else f"Nodes: {len(parts)}"
    yield from [f"Cores per node: {cpus // len(parts)}"] if cpus > 1 else ()
    if not (use := entry.use):
        yield f"Efficiency not available: {'nothing was measured' if entry.started else 'no run'}."
        return
    held = cpus * max(0.001, (job.ended or entry.now) - (entry.started or 0))
    yield f"CPU Utilized: {format_elapsed(use.cpu_seconds)}"
    yield f"CPU Efficiency: {use.cpu_seconds / held:.2%} of {format_elapsed(held)} core-walltime"
    yield f"Job Wall-clock time: {format_elapsed(entry.elapsed)}"
    peak = _peak_kib(entry, use.max_kib) / 1024
    yield f"Memory Utilized: {_size(peak)}" + " (the most on one node)" * (len(parts) > 1)
    yield from [f"Memory Efficiency: {peak / memory:.2%} of {_size(memory)}"] if memory else ()
    yield from _gpu_lines(entry) if job.gpu_count else ()
    if not job.ended:
        yield "WARNING: Efficiency statistics may be misleading for RUNNING jobs."


def _peak_kib(entry: MeasuredJob, of_one_task: int) -> int:
    """A step's tasks are taken to have their peaks together, as Slurm's own takes them."""
    together = (use.total_kib // s.nodes for s in entry.steps if (use := s.record.use))
    return max([of_one_task, *together])


def _gpu_lines(entry: MeasuredJob) -> Iterator[str]:
    with suppress(Denied, NoCluster):
        usage = Client().usage(job=entry.job.reference)[0]
        if usage.mean_load is not None:
            yield f"GPU Efficiency: {usage.mean_load:.2%} mean load of {entry.job.gpu_count} GPUs"
        if usage.peak_gpu_memory_bytes is not None:
            yield f"GPU Memory Utilized: {_size(usage.peak_gpu_memory_bytes / 2**20)} on one GPU"


def _size(mib: float) -> str:
    return f"{mib / 1024:.2f} GB" if mib >= 1024 else f"{mib:.2f} MB"
