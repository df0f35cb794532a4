"""Checks a submission or a change, and turns it into a `JobRequest` in the core's units.

Each option is checked and stored as its declaration says. Only the rules that involve several
options, or something that is not an option, are written out here.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from tenure.projections.sql.store.environments import Environment
from tenure.schemas.errors import BadInput
from tenure.schemas.http.credentials import without_credentials
from tenure.schemas.http.exec import find_shell_name_fault
from tenure.schemas.http.job_options import Submission, Terms, options_given
from tenure.schemas.jobs import Command, JobRequest
from tenure.schemas.options.declarations import FLAGS, OPTIONS, ROLES
from tenure.schemas.options.kinds import convert_named
from tenure.schemas.system.run_variables import GIVEN_VARIABLE
from tenure.services.api import checks

MAX_ENVIRONMENT_BYTES = 1024 * 1024


def request_of(submission: Submission, user: str, environment: Environment | None) -> JobRequest:
    """The request, without the jobs that it waits for. `user` owns it unless it names another."""
    argv = _main_command(submission)
    checks.check_no_nul("command", *argv)
    if submission.user is not None:
        checks.check_user(user := submission.user)
    if submission.shell is not None:
        _check_shell(submission)
    given = options_given(submission)
    _check_required(given)
    command = Command(argv, submission.folder, environment and environment.digest)
    request = _with_options(JobRequest(user, command), given)
    if request.array and submission.array_limit is not None:
        request = replace(request, array=replace(request.array, limit=submission.array_limit))
    return _with_roles(request, submission) if submission.roles else request


def with_terms(request: JobRequest, terms: Terms) -> JobRequest:
    """The request after a change. What the terms leave out stays as it is."""
    return _with_options(request, options_given(terms))


def changed_for_rerun(old: JobRequest, given: Mapping[str, Any]) -> JobRequest:
    """Any option may change here, so the rules between options are checked on the result."""
    if old.roles:
        _refuse_beside_roles(given)
    new = _with_options(old, _implied_code(old, given) | dict(given))
    assert old.command and new.command
    if "endpoints" in given:
        of_roles = tuple(each for each in old.command.endpoints if each.role)
        new = replace(new, command=replace(new.command, endpoints=new.command.endpoints + of_roles))
    if new.array:  # New indices keep the old limit, unless they come with their own.
        limit = given.get("array_limit", new.array.limit or (old.array.limit if old.array else 0))
        new = replace(new, array=replace(new.array, limit=limit))
    values = ((option, option.value_in(new)) for option in FLAGS.values() if option.path)
    stored = {option.name: value for option, value in values if value != option.default}
    _check_required({name: value for name, value in {**given, **stored}.items() if value})
    return replace(new, time_limit=new.time_limit or None)


def _implied_code(old: JobRequest, given: Mapping[str, Any]) -> dict[str, Any]:
    """A rerun has the old job's commit only if it has the old job's snapshot."""
    assert old.command
    if "snapshot_id" in given or not given.get("snapshot", old.command.snapshot):
        return {"snapshot_id": "", "commit": ""}
    if given.get("folder", old.command.folder) != old.command.folder:
        raise BadInput("the job's snapshot is of another folder. Add --snapshot or --no-snapshot.")
    return {}


def with_env(
    request: JobRequest, variables: Mapping[str, str] | None, env: tuple[str, ...]
) -> tuple[JobRequest, Environment | None]:
    """The request with its environment: the variables, and those of `env` on top of them."""
    assignments = convert_named("env", OPTIONS["env"].kind.to_stored, env)
    added = dict(each.split("=", 1) for each in assignments)
    if dropped := added.keys() - without_credentials(added).keys():
        raise BadInput(f"`env`: {min(dropped)} is a credential, which is never stored. Remove it.")
    command = request.command
    assert command
    if both := added.keys() & set(command.secrets):
        raise BadInput(f"`env`: {min(both)} is one of the job's secrets too. Remove one of them.")
    if added and command.container:
        earlier = (variables or {}).get(GIVEN_VARIABLE, "").split(",")
        added[GIVEN_VARIABLE] = ",".join(sorted({*earlier, *added} - {""}))
    if variables is None and not added:
        return replace(request, command=replace(command, environment=None)), None
    # The submitter's own copy of a secret must not be stored with the rest.
    kept = {name: value for name, value in (variables or {}).items() if name not in command.secrets}
    environment = environment_of(kept | added)
    assert environment
    is_clean = command.clean_env or variables is None
    command = replace(command, environment=environment.digest, clean_env=is_clean)
    return replace(request, command=command), environment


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


def _main_command(submission: Submission) -> tuple[str, ...]:
    """A job that has only its roles' commands is shown with its leader's."""
    argv, roles = submission.command, submission.roles or {}
    for name, role in roles.items():
        if not (role.command or argv or [""])[0]:
            raise BadInput(f"the role {name[:40]!r} has no `command`. Name a program to run.")
    if roles and not argv:
        argv = max(roles.values(), key=attrgetter("leader")).command
    if not argv or not argv[0]:
        raise BadInput("`command` is empty. Name a program to run.")
    return argv


def _refuse_beside_roles(given: Mapping[str, Any]) -> None:
    for name in filter(given.get, ("gpus", "per_gpu")):
        raise BadInput(f"the job has roles, so only they can have `{name}`. Move it into one.")


def _with_roles(request: JobRequest, submission: Submission) -> JobRequest:
    _refuse_beside_roles(options_given(submission))
    assert request.command
    commands, ports = ROLES.commands_in(submission.roles)
    command = replace(request.command, roles=commands, endpoints=request.command.endpoints + ports)
    return replace(request, gpus=sum(role.gpus for role in request.roles), command=command)


def _with_options(request: JobRequest, given: Mapping[str, Any]) -> JobRequest:
    # An exclusive job's number of hosts was worked out from its GPUs, so it must follow them.
    hosts = {"hosts": 0} if request.needs.exclusive and "gpus" in given else {}
    for name, value in {**_implied_gpu_share(given), **hosts, **given}.items():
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
    for field in ("image", "array", "per_gpu", "roles", "snapshot"):
        if getattr(submission, field):
            raise BadInput(f"a shell is one bash on its host, so it takes no `{field}`. Remove it.")
