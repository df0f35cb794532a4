"""Admission: a submitted job gets its terms, or a refusal that says what to change."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.schemas.decisions import Admit, Refusal, Refuse
from tenure.schemas.jobs import JobRequest
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import LONGEST_DURATION, format_duration, plural
from tenure.services.policy import lane, shapes

MAX_BUDGETS_LISTED = 12


def judge(cluster: Cluster, request: JobRequest) -> Admit | Refuse:
    user, key = request.user, request.key
    if fault := next(_text_faults(request), None):
        return Refuse(Refusal.INVALID, fault, None, user[:MAX_TEXT_LENGTH], key)
    if key is not None and (earlier := cluster.keys.get((user, key))):
        return _repeat(earlier, request)
    if fault := next(_term_faults(cluster, request), None):
        return Refuse(Refusal.INVALID, fault, None, user, key)
    return _admit(cluster, request)


def _admit(cluster: Cluster, request: JobRequest) -> Admit:
    policy, reason = cluster.config.policy, "admitted"
    min_runtime = policy.default_min_runtime if request.min_runtime is None else request.min_runtime
    if request.time_limit is not None and request.time_limit < min_runtime:
        min_runtime = request.time_limit
        reason += f", with its minimum runtime cut to its limit of {format_duration(min_runtime)}"
    return Admit(
        job=cluster.last_job + 1,
        request=request,
        budget=next(iter(cluster.leaves)) if request.budget is None else request.budget,
        min_runtime=min_runtime,
        grace=policy.grace if request.grace is None else request.grace,
        reason=reason,
        debug=lane.is_debug_job(policy, request.gpus, min_runtime),
    )


def _repeat(earlier: Job, request: JobRequest) -> Refuse:
    was, asked = _essence(earlier.request), _essence(request)
    if was == asked:
        refusal, reason = Refusal.REPEATED, f"this is job {earlier.id} again"
    else:
        refusal = Refusal.CONFLICT
        differing = (
            name for name in was.__struct_fields__ if getattr(was, name) != getattr(asked, name)
        )
        what = ", ".join(differing).replace("command", "command or folder")
        reason = (
            f"the key {request.key!r} belongs to job {earlier.id}, which asked for something "
            f"else ({what}). Use another key."
        )
    return Refuse(refusal, reason, earlier.id, request.user, request.key)


def _essence(request: JobRequest) -> JobRequest:
    """A retry may come from another shell, so its environment does not count."""
    command = request.command and replace(request.command, environment=None)
    return replace(request, command=command)


def _text_faults(request: JobRequest) -> Iterator[str]:
    if not request.user:
        yield "the job has no user. Name its owner."
    labels = {
        "user": request.user,
        "name": request.name,
        "key": request.key or "",
        "budget": request.budget or "",
    }
    for label, text in labels.items():
        if len(text) > MAX_TEXT_LENGTH:
            yield f"the {label} has {len(text):,} characters. Use at most {MAX_TEXT_LENGTH}."
        if "\0" in text:
            yield f"the {label} holds a NUL character. Remove it."
    if command := request.command:
        if not command.argv or not command.argv[0]:
            yield "the command is empty. Name a program to run."
        if any("\0" in text for text in (*command.argv, command.folder)):
            yield "the command or its folder holds a NUL character. Remove it."


def _term_faults(cluster: Cluster, request: JobRequest) -> Iterator[str]:
    policy = cluster.config.policy
    if request.budget is not None and request.budget not in cluster.leaves:
        yield _budget_fault(cluster, request.budget)
    for name, asked, cap in (
        ("minimum runtime", request.min_runtime, policy.max_min_runtime),
        ("grace", request.grace, policy.grace),
        ("time limit", request.time_limit, LONGEST_DURATION),
    ):
        if asked is not None and asked < 0:
            yield f"the {name} is negative. Ask for 0 to {format_duration(cap)}."
        if asked is not None and asked > cap:
            most = format_duration(cap)
            yield (
                f"a {name} of {format_duration(asked)} is over the cap of {most}. "
                f"Ask for {most} or less."
            )
    if request.time_limit == 0:
        yield "a time limit of 0 leaves no time to run. Give a longer one, or none."
    if request.gpus < 0:
        yield f"a job cannot have {request.gpus} GPUs. Ask for 0 or more."
    if fault := shapes.find_misfit(cluster.pool_for(request.gpus), request.gpus or 1):
        yield fault


def _budget_fault(cluster: Cluster, budget: str) -> str:
    below = [leaf for leaf in cluster.leaves if leaf.startswith(budget + "/")]
    choices = below or list(cluster.leaves)
    listed = ", ".join(choices[:MAX_BUDGETS_LISTED])
    if len(choices) > MAX_BUDGETS_LISTED:
        listed += f" and {plural(len(choices) - MAX_BUDGETS_LISTED, 'other')}"
    if below:
        return f"budget {budget!r} is divided, and jobs go to its parts. Use one of: {listed}."
    return f"there is no budget {budget!r}. Use one of: {listed}."
