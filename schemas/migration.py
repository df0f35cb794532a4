"""Gives the records of release 0.1.0 their typed causes. No other module may read its prose.

That release stored only a `reason`, whose words never change now. Each pattern here recovers a
cause that names a person, or that some code acts on. Any other reason is kept whole, as `Text`.
"""

import re
from typing import Any

import msgspec

from tenure.schemas import causes as c
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Ending

_OUT_OF_MEMORY = ("the host ran out of memory", "ask for more with --memory")
_REQUESTS = {
    **{kind.replace("_", " "): kind for kind in c.RequestKind},
    "given back": c.RequestKind.UNDRAINED,
}
_ENDINGS = {
    "exited": Ending.EXITED,
    "stopped": Ending.STOPPED,
    "was withdrawn before its launch": Ending.WITHDRAWN,
    "could not be launched": Ending.LAUNCH_FAILED,
    "vanished": Ending.VANISHED,
}
_REQUEST = re.compile(rf"({'|'.join(_REQUESTS)}) by (.*)", re.DOTALL)
# A name may hold any printable character, so a reason is cut only where more can follow the name.
_TAKE_A_NOTE = {"configured", "set", "called off", "drained", "removed", "maintenance planned"}
_CONSEQUENCE = re.compile(r", so (?=its wait starts again$)|; (?=it waits .+ lease to end$)")
_EXIT = re.compile(
    rf"({'|'.join(_ENDINGS)})(?: with code (-?\d+))? on ([^\s:;,]+)(?:: (.*)|[;,] (.*))?", re.DOTALL
)
_FINDING = re.compile(rf"({'|'.join(Condition)})(?:: (.*))?", re.DOTALL)
_PREEMPTION = re.compile(r"preempted (?:for job (\d+):|because) (.*)", re.DOTALL)


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """Adds `why` to a decision's fields, in place, if they have only a `reason`."""
    kind = record["type"]
    if "reason" in record and "why" not in record:
        record["why"] = msgspec.to_builtins(_cause_of(kind, record) or c.Text(record["reason"]))
    if kind == "amend":
        record["terms"] = migrate(record["terms"] | {"type": "admit"})
    return record


def was_out_of_memory(exited: RunExited) -> bool:
    """An agent or a supervisor of 0.1.0, which may outlive an upgrade, says so only in words."""
    return _says_no_memory(exited.detail) if exited.out_of_memory is None else exited.out_of_memory


def _says_no_memory(detail: str) -> bool:
    return any(words in detail for words in _OUT_OF_MEMORY)


def _cause_of(kind: str, decision: dict[str, Any]) -> c.DecisionCause | None:
    reason: str = decision["reason"]
    match kind:
        case "change_budget" | "plan_change":
            is_automatic = not decision["by"] and reason == "closed, and empty"
            return c.ClosedAndEmpty() if is_automatic else c.ManagersNote(reason)
        case "configure" | "set_people" | "seed_usage" | "end_change":
            return _request(reason)
        case "undrain" | "plan_maintenance" | "remove_host":
            return _request(reason)
        case "drain":
            return _drain(reason)
        case "note_health" | "end_repair":
            return _finding(reason)
        case "place" | "reserve":
            return c.InDebugLane() if reason == "in the debug lane" else None
        case "hold":
            return c.HeldBy(decision["job"], by) if (by := decision.get("by")) else None
        case "preempt":
            return _preemption(reason)
        case "leave":
            return _exit(reason)
        case "amend" | "stop" | "end_run" | "requeue" | "defer" | "finish" | "tell_owner":
            return _job_request(reason) or _exit(reason) or _preemption(reason)
    return None


def _request(reason: str) -> c.Requested | None:
    if not (found := _REQUEST.fullmatch(reason)):
        return None
    verb, rest = found.groups()
    by, _, note = rest.partition(": ") if verb in _TAKE_A_NOTE else (rest, "", "")
    return c.Requested(_REQUESTS[verb], by, note)


def _job_request(reason: str) -> c.JobCause | None:
    """A request about a job has no note, but what came of it may follow."""
    first, *rest = _CONSEQUENCE.split(reason, maxsplit=1)
    request = _request(first)
    return c.then(request, c.Text(rest[0])) if request and rest else request


def _exit(reason: str) -> c.JobCause | None:
    if not (found := _EXIT.fullmatch(reason)):
        return None
    ending, code, host, detail, rest = found.groups("")
    is_out_of_memory = _says_no_memory(detail)
    exited = c.Exited(host, _ENDINGS[ending], int(code) if code else None, detail, is_out_of_memory)
    return c.then(exited, c.Text(rest.removeprefix("so "))) if rest else exited


def _preemption(reason: str) -> c.Preempted | None:
    found = _PREEMPTION.fullmatch(reason)
    return c.Preempted(c.Text(found[2]), int(found[1]) if found[1] else None) if found else None


def _finding(reason: str) -> c.Checked | None:
    found = _FINDING.fullmatch(reason)
    return c.Checked(Condition(found[1]), found[2] or "") if found else None


def _drain(reason: str) -> c.HostCause | None:
    if finding := _finding(reason.removeprefix("found ")):
        return c.FoundSick(finding)
    request = _request(reason.removeprefix("drained for "))
    is_planned = request and request.kind is c.RequestKind.MAINTENANCE_PLANNED
    return c.MaintenanceBegun(request) if request and is_planned else request
