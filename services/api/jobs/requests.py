"""Checks a submission or a change, and turns it into a `JobRequest` in the core's units.

Each option is checked and stored as its declaration says. Only the rules that involve several
options, or something that is not an option, are written out here.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tenure.projections.sql.store.environments import Environment
from tenure.schemas.errors import BadInput
from tenure.schemas.http.exec import find_shell_name_fault
from tenure.schemas.http.job_options import Submission, Terms, options_given
from tenure.schemas.jobs import Command, JobRequest
from tenure.schemas.options.declarations import OPTIONS
from tenure.schemas.options.kinds import convert_named
from tenure.services.api import checks

MAX_ENVIRONMENT_BYTES = 1024 * 1024


def request_of(submission: Submission, user: str, environment: Environment | None) -> JobRequest:
    """The request, without the jobs that it waits for. `user` owns it unless it names another."""
    if not submission.command or not submission.command[0]:
        raise BadInput("`command` is empty. Name a program to run.")
    checks.check_no_nul("command", *submission.command)
    if submission.user is not None:
        checks.check_user(user := submission.user)
    if submission.shell is not None:
        _check_shell(submission)
    given = options_given(submission)
    _check_required(given)
    command = Command(submission.command, submission.folder, environment and environment.digest)
    return _with_options(JobRequest(user, command), given)


def with_terms(request: JobRequest, terms: Terms) -> JobRequest:
    """The request after a change. What the terms leave out stays as it is."""
    return _with_options(request, options_given(terms))


def environment_of(variables: dict[str, str] | None) -> Environment | None:
    if variables is None:
        return None
    checks.check_no_nul("environment", *variables, *variables.values())
    if "" in variables or "=" in "".join(variables):
        raise BadInput("`environment` has a name that is empty or holds '='. Remove it.")
    environment = Environment.of(variables)
    if len(environment.variables) > MAX_ENVIRONMENT_BYTES:
        raise BadInput(
            f"`environment` takes {len(environment.variables):,} bytes, and the limit is "
            f"{MAX_ENVIRONMENT_BYTES:,}. Unset its largest variables."
        )
    return environment


def _with_options(request: JobRequest, given: Mapping[str, Any]) -> JobRequest:
    for name, value in {**_implied_gpu_share(given), **given}.items():
        if (option := OPTIONS[name]).path:
            request = option.store(request, convert_named(name, option.kind.to_stored, value))
    if request.needs.shares_gpus and not request.gpus and "gpus" not in given:
        return replace(request, gpus=1)
    return request


def _implied_gpu_share(given: Mapping[str, Any]) -> dict[str, Any]:
    """A fraction for `gpus` is a part of one GPU. Each way to ask for GPUs resets the others."""
    if 0 < given.get("gpus", 0) < 1:
        if "gpu_part" in given:
            raise BadInput("`gpus` is a fraction, and `gpu_part` is given too. Give one of them.")
        return {"gpu_part": given["gpus"], "gpu_memory": ""}
    if "gpus" in given or "gpu_part" in given or given.get("gpu_memory"):
        return {"gpu_part": 1, "gpu_memory": ""}
    return {}


def _check_required(given: Mapping[str, Any]) -> None:
    for name in given:
        if (required := OPTIONS[name].requires) and not any(map(given.get, required)):
            others = " or ".join(f"`{other}`" for other in required)
            raise BadInput(f"`{name}` works only with {others}. Give that too, or remove `{name}`.")


def _check_shell(submission: Submission) -> None:
    if fault := find_shell_name_fault(submission.shell):
        raise BadInput(fault)
    for field in ("image", "array", "per_gpu"):
        if getattr(submission, field):
            raise BadInput(f"a shell is one bash on its host, so it takes no `{field}`. Remove it.")
