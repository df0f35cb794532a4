"""Converts jobs, runs and decisions to rows and back. A row depends on the journal alone."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from tenure.projections.runs import RunSummary
from tenure.projections.state.jobs import Job, width_of
from tenure.projections.state.snapshot_state import completed, own_part
from tenure.schemas import causes as c
from tenure.schemas.decision_json import as_json
from tenure.schemas.decisions import Published
from tenure.schemas.jobs import JobRequest, JobState
from tenure.schemas.units import parts_of

Values = dict[str, Any]


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def values_of(row: Any) -> Values:
    """A row as a dict. SQLAlchemy's own keys are a subclass of `str`, which msgspec refuses."""
    return {str(name): value for name, value in row._asdict().items()}


def job_row(job: Job) -> Values:
    """What an array's tasks have in common is stored only in the first task's row."""
    return {
        "id": job.id,
        "user": job.request.user,
        "key": job.key,
        "gpus": job.gpus,
        "pool": job.pool,
        "array": job.array,
        "array_index": job.index,
        "request": json_text(job.request if job.array in (None, job.id) else own_part(job.request)),
        "first_request": job.first_request and json_text(job.first_request),
        "budget": job.budget,
        "min_runtime": job.min_runtime,
        "grace": job.grace,
        "submitted": job.submitted,
        "state": job.state.value,
        "why": json_text(job.why),
        "runs": job.runs,
        "work_lost": job.work_lost,
        "ended": job.ended,
        "exit_code": job.exit_code,
    }


def request_from(row: Any) -> JobRequest:
    return msgspec.json.decode(row.request, type=JobRequest)


def ended_job_from(row: Any, first_task: JobRequest | None) -> Job:
    request = request_from(row) if first_task is None else completed(request_from(row), first_task)
    return Job(
        id=row.id,
        request=request,
        first_request=msgspec.json.decode(row.first_request or "null", type=JobRequest | None),
        budget=row.budget,
        min_runtime=row.min_runtime,
        grace=row.grace,
        submitted=row.submitted,
        queued_since=row.submitted,
        width=width_of(request),
        parts=parts_of(row.gpus or width_of(request)),
        pools=(row.pool,),
        pool=row.pool,
        gate=row.array,
        index=row.array_index,
        why=msgspec.json.decode(row.why, type=c.JobCause),
        state=JobState(row.state),
        runs=row.runs,
        work_lost=row.work_lost,
        exit_code=row.exit_code,
        ended=row.ended,
    )


def run_row(run: RunSummary) -> Values:
    outcome = run.outcome and run.outcome.value
    as_text = {"members": json_text(run.members), "exits": json_text(run.exits)}
    return asdict(run) | as_text | {"outcome": outcome}


def run_from(row: Any) -> RunSummary:
    decoded = {"members": msgspec.json.decode(row.members), "exits": msgspec.json.decode(row.exits)}
    return msgspec.convert(values_of(row) | decoded, RunSummary)


def decision_row(published: Published) -> Values:
    body = as_json(published)
    row = {name: body.get(name) for name in ("step", "index", "type", "job")}
    return row | {"time": published.time, "body": json_text(body)}
