"""Turns `--mail-type` and `--mail-user` into the keywords for a job's notifications."""

from tenure.schemas.errors import BadInput
from tenure.schemas.notifications import NotifyOn, parse_address
from tenure.services.slurm.messages import warn
from tenure.services.slurm.options import Flags, split_flag
from tenure.services.slurm.submitting.needs import Keywords

_EVENTS: dict[str, tuple[NotifyOn, ...]] = {
    "BEGIN": (NotifyOn.STARTED,),
    "END": (NotifyOn.ENDED,),
    "FAIL": (NotifyOn.FAILED,),
    "INVALID_DEPEND": (NotifyOn.FAILED,),
    "REQUEUE": (NotifyOn.PREEMPTED,),
    "ALL": (NotifyOn.STARTED, NotifyOn.PREEMPTED, NotifyOn.HELD, NotifyOn.ENDED),
    **{f"TIME_LIMIT{part}": (NotifyOn.TIME_LIMIT,) for part in ("", "_90", "_80", "_50")},
    **dict.fromkeys(("NONE", "STAGE_OUT", "ARRAY_TASKS"), ()),
}


def mail_keywords(given: Flags) -> Keywords:
    """A job does the same work without its mail, so no fault in these flags stops it."""
    kinds = [kind.upper() for kind in split_flag(given, "mail-type")]
    for kind in kinds:
        if kind not in _EVENTS:
            warn(f"--mail-type={kind} is ignored. Use BEGIN, END, FAIL, REQUEUE or TIME_LIMIT.")
        elif kind.startswith("TIME_LIMIT_"):
            warn(f"--mail-type={kind} is taken as TIME_LIMIT: the mail comes at the limit.")
    events = list(dict.fromkeys(event for kind in kinds for event in _EVENTS.get(kind, ())))
    keywords: Keywords = {"notify": events or ([NotifyOn.NONE] if "NONE" in kinds else None)}
    address, *others = split_flag(given, "mail-user") or [""]
    try:
        keywords["notify_to"] = parse_address(address)
    except BadInput as error:
        warn(f"--mail-user is ignored: {error}")
    if others:
        warn(f"--mail-user is cut to {address}: a job's mail goes to one address.")
    return keywords
