"""What `--json` prints, with the keys of Slurm 22.05. A key that would mean nothing is left out."""

import json
import math
from collections.abc import Iterable
from typing import Any

from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.http.hosts import HostView
from tenure.schemas.units import parse_size
from tenure.services.slurm.listing import nodes
from tenure.services.slurm.listing.jobs import SlurmJob, uid_of
from tenure.services.slurm.listing.steps import MeasuredJob, SlurmStep
from tenure.services.slurm.options import CLUSTER, VERSION
from tenure.services.slurm.step_records import Use

Record = dict[str, Any]

_TRES = "cpu mem node billing gres/gpu"
_STATE_FLAGS = {"draining": "DRAIN", "drained": "DRAIN", "down*": "NOT_RESPONDING"}
_BASE_STATES = {"draining": "mixed", "drained": "idle", "down*": "down"}


def print_json(key: str, records: Iterable[Record]) -> None:
    release = VERSION.split()[1]
    version = dict(zip(("major", "minor", "micro"), map(int, release.split(".")), strict=True))
    meta = {"Slurm": {"version": version, "release": release}}
    print(json.dumps({"meta": meta, "errors": [], key: list(records)}, indent=2))


def in_queue(entry: SlurmJob) -> Record:
    """As `squeue` and `scontrol` have it. A time that is not known is 0."""
    job, uid = entry.job, uid_of(entry.job.user)
    return {
        "job_id": entry.raw_id,
        "name": job.name,
        "job_state": entry.state,
        "state_reason": entry.reason,
        "state_description": job.reason,
        "user_name": job.user,
        "user_id": int(uid) if uid else None,
        "account": job.budget,
        "partition": entry.partition,
        "cluster": CLUSTER,
        "qos": "normal",
        "comment": job.comment,
        "nice": -job.priority,
        "dependency": entry.dependency.removesuffix("(null)"),
        "array_job_id": job.array or 0,
        "array_task_id": job.array_index,
        "array_task_string": entry.task if job.indices else "",
        "array_max_tasks": job.array_limit,
        "het_job_id": 0 if entry.group is None else job.id,
        "het_job_offset": entry.group or 0,
        "submit_time": int(job.submitted),
        "eligible_time": int(entry.eligible),
        "start_time": int(entry.expected_start or 0),
        "end_time": int(entry.end or 0),
        "time_limit": _minutes(job.time_limit),
        "requeue": job.requeue,
        "restart_cnt": entry.restarts,
        "exit_code": _wait_status(entry.exit_code),
        "nodes": entry.nodelist,
        "batch_host": next(iter(entry.hosts), ""),
        "batch_flag": not entry.notes or entry.notes.is_batch,
        "node_count": entry.nodes,
        "cpus": entry.cpus,
        "tasks": sum(entry.layout.tasks),
        "cpus_per_task": entry.layout.cpus_per_task,
        "memory_per_node": entry.memory_per_node or None,
        "tres_per_node": entry.gres.removesuffix("N/A"),
        "tres_req_str": entry.tres(_TRES),
        "tres_alloc_str": entry.tres(_TRES) if entry.started else "",
        "command": entry.command,
        "current_working_directory": entry.folder,
        "standard_input": entry.file("input"),
        "standard_output": entry.file("output"),
        "standard_error": entry.file("errors"),
    }


def in_accounts(entry: MeasuredJob, steps: Iterable[SlurmStep]) -> Record:
    """As `sacct` has it."""
    job, tres = entry.job, _tres(entry.tres(_TRES))
    times = {"submission": int(job.submitted), "eligible": int(entry.eligible)}
    times |= _times(entry.started, job.ended, entry.elapsed, entry.use)
    task = entry.task if job.indices else None
    return {
        "job_id": entry.raw_id,
        "name": job.name,
        "user": job.user,
        "account": job.budget,
        "partition": entry.partition,
        "cluster": CLUSTER,
        "qos": "normal",
        "comment": {"job": job.comment or None},
        "array": {"job_id": job.array or 0, "task_id": job.array_index, "task": task},
        "het": {"job_id": 0 if entry.group is None else job.id, "job_offset": entry.group},
        "state": {"current": entry.accounting_state, "reason": entry.reason},
        "exit_code": _exit_code(entry.exit_code),
        "derived_exit_code": _exit_code(entry.derived_exit_code),
        "time": times | {"limit": _minutes(job.time_limit)},
        "nodes": entry.nodelist or "None assigned",
        "allocation_nodes": len(entry.hosts),
        "required": {"CPUs": entry.cpus, "memory": entry.memory_per_node},
        "tres": {"requested": tres, "allocated": tres if entry.started else []},
        "working_directory": entry.folder,
        "steps": list(map(_step, steps)),
    }


def of_node(host: HostView) -> Record:
    state, cpus = nodes.state_of(host), nodes.cpus_held(host)
    return {
        "name": host.name,
        "hostname": host.name,
        "state": _BASE_STATES.get(state, state),
        "state_flags": [_STATE_FLAGS[state]] if state in _STATE_FLAGS else [],
        "reason": "" if state in ("idle", "mixed", "allocated") else host.reason,
        "partitions": [host.pool],
        "features": ",".join(host.labels),
        "active_features": ",".join(host.labels),
        "cpus": host.cpus,
        "alloc_cpus": cpus,
        "idle_cpus": host.cpus - cpus,
        "real_memory": host.memory_mib,
        "alloc_memory": host.memory_held_mib,
        "gres": nodes.gres_of(host, host.gpus) if host.gpus else "",
        "gres_used": nodes.gres_of(host, nodes.gpus_held(host)),
        "tres": nodes.tres_of([host]),
    }


def _step(step: SlurmStep) -> Record:
    record, use = step.record, step.use
    peak = [{"type": "mem", "name": None, "count": use.max_kib * 1024}] if use else []
    id = f"{step.owner.raw_id}.{record.step}" if record.step.isdecimal() else record.step
    return {
        "step": {"job_id": step.owner.raw_id, "id": id, "name": record.name},
        "state": step.state,
        "exit_code": _exit_code(step.exit_code),
        "time": _times(record.start, step.end, step.elapsed, use),
        "nodes": {"list": expand_hosts(record.hosts), "count": step.nodes, "range": record.hosts},
        "tasks": {"count": record.tasks},
        "tres": {"allocated": _tres(step.tres()), "requested": {"max": peak}},
    }


def _times(start: float | None, end: float | None, elapsed: int, use: Use | None) -> Record:
    use = use or Use()
    cpu = {"total": use.cpu_seconds, "user": use.user_seconds, "system": use.system_seconds}
    return {"start": int(start or 0), "end": int(end or 0), "elapsed": elapsed} | {
        name: {"seconds": int(seconds), "microseconds": round(seconds % 1 * 1e6)}
        for name, seconds in cpu.items()
    }


def _tres(text: str) -> list[Record]:
    records = []
    for what, _, amount in (each.partition("=") for each in text.split(",") if each):
        kind, _, name = what.partition("/")
        count = parse_size(amount) if kind == "mem" else int(amount)
        records.append({"type": kind, "name": name or None, "count": count})
    return records


def _exit_code(text: str) -> Record:
    code, signal = map(int, text.split(":"))
    if signal:
        return {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": signal}}
    return {"status": "ERROR" if code else "SUCCESS", "return_code": code}


def _wait_status(text: str) -> int:
    code, signal = map(int, text.split(":"))
    return code << 8 | signal


def _minutes(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds / 60)
