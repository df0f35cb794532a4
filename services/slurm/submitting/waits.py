"""Turns `--dependency` and `--begin` into the keywords for what a job waits for."""

import time
from collections.abc import Iterable
from itertools import chain

from tenure.schemas.errors import BadInput
from tenure.services.client.client import Client
from tenure.services.slurm.job_ids import parse_job_ids, references_of
from tenure.services.slurm.messages import warn
from tenure.services.slurm.notation import parse_time
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.submitting.needs import Keywords

_AWAITED = {
    "after": "after_start",
    "afterok": "after_ok",
    "aftercorr": "after_ok",
    "afterany": "after_any",
    "afterburstbuffer": "after_any",
    "afternotok": "after_not_ok",
}


def begin_keywords(given: Flags) -> Keywords:
    if "begin" not in given:
        return {}
    return {"begin": parse_time(given["begin"], time.time(), is_ahead=True)}


def dependency_keywords(given: Flags, client: Client, before: float = float("inf")) -> Keywords:
    """It gives every kind, so a change replaces all. `singleton` counts jobs `before` an id."""
    if "dependency" not in given:
        return {}
    if "?" in given["dependency"]:
        raise BadInput("--dependency with ? is not supported: a job waits for all. Use commas.")
    awaited: dict[str, list[str]] = {keyword: [] for keyword in _AWAITED.values()}
    for each in split_flag(given, "dependency"):
        kind, *jobs = (f"afterany:{each}" if each[0].isdigit() else each).lower().split(":")
        if kind == "singleton":
            mine = (job for job in client.jobs(user=client.whoami().user) if job.id < before)
            awaited["after_any"] += [j.reference for j in mine if j.name == given["job-name"]]
        elif kind in _AWAITED and jobs and all(jobs):
            awaited[_AWAITED[kind]] += _references(jobs)
        elif each not in ("0", "(null)"):
            raise BadInput(
                f"--dependency={each} is not supported. "
                "Use after:ID, afterok:ID, afterany:ID, afternotok:ID or singleton."
            )
        if kind == "aftercorr":
            warn("--dependency=aftercorr is taken as afterok: each task waits for all.")
    return awaited


def _references(words: Iterable[str]) -> list[str]:
    """In a dependency, an array's bare id means the whole array, even inside its first task."""
    ids = [word.removesuffix("+0") for word in words if word != "0"]
    if delayed := [id for id in ids if "+" in id]:
        raise BadInput(
            f"the delay in the dependency {delayed[0]} is not supported. "
            "Leave it out and begin the script with `sleep`, or use --begin."
        )
    references = chain.from_iterable(references_of(parse_job_ids(id)) for id in ids)
    return [each.removesuffix("_*") for each in references]
