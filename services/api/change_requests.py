"""From a request to change a budget to its event. The policy says whether the result is sound."""

from msgspec.structs import replace

from tenure.schemas.cluster_file.values import LARGEST_NUMBER, LARGEST_SETTING
from tenure.schemas.cluster_views import CapsRequest
from tenure.schemas.config import Caps
from tenure.schemas.delegation import BudgetChange, Verb
from tenure.schemas.delegation_views import ChangeRequest
from tenure.schemas.errors import BadInput
from tenure.schemas.events import BudgetChanged
from tenure.services.api import checks

_SETTINGS = ("weight", "pool", "purpose", "order", "caps")
_PEOPLE = ("members", "managers")
_TAKES: dict[Verb, tuple[str, ...]] = {
    Verb.CREATE: (*_SETTINGS, *_PEOPLE),
    Verb.SET: _SETTINGS,
    Verb.MOVE: ("to",),
    Verb.ADD_PEOPLE: _PEOPLE,
    Verb.REMOVE_PEOPLE: _PEOPLE,
}


def event_of(asked: ChangeRequest, by: str) -> BudgetChanged:
    _check_fields(asked)
    change = BudgetChange(
        verb=asked.verb,
        budget=asked.budget,
        weight=asked.weight,
        pool=asked.pool,
        purpose=asked.purpose,
        order=asked.order,
        caps=None if asked.caps is None else _caps(asked.caps),
        to=asked.to,
        members=tuple(dict.fromkeys(asked.members)),
        managers=tuple(dict.fromkeys(asked.managers)),
    )
    start = None if asked.start is None else checks.unix_time("start", asked.start)
    until = None if asked.until is None else checks.unix_time("until", asked.until)
    return BudgetChanged(change, by, asked.reason, start, until)


def _check_fields(asked: ChangeRequest) -> None:
    for field in ("budget", "pool", "purpose", "to", "reason"):
        checks.check_text(field, getattr(asked, field))
    for name in (*asked.members, *asked.managers):
        checks.check_user(name)
    if not asked.budget:
        raise BadInput("`budget` is empty. Name one, such as language/eval.")
    takes, bare = _TAKES.get(asked.verb, ()), ChangeRequest(asked.verb, asked.budget)
    given = [f for f in (*_SETTINGS, *_PEOPLE, "to") if getattr(asked, f) != getattr(bare, f)]
    if stray := next((field for field in given if field not in takes), None):
        raise BadInput(f"`{asked.verb}` takes no `{stray}`. Make that a change of its own.")
    if takes and not given and asked.verb is not Verb.CREATE:
        raise BadInput(f"that would change nothing. Give one of: {', '.join(takes)}.")
    if (asked.weight or 0) > LARGEST_NUMBER:  # No cluster.toml could hold it.
        raise BadInput(f"`weight` is {asked.weight:g}. Use a plain number, such as 50.")
    if asked.pool is not None and asked.weight is None:
        raise BadInput("`pool` says where a weight holds. Give a `weight` too.")


def _caps(asked: CapsRequest) -> Caps:
    for field in ("max_gpus", "max_queued", "max_gpu_hours"):
        checks.check_range(field, getattr(asked, field) or 0, most=LARGEST_SETTING)
    caps, period = Caps(asked.max_gpus, asked.max_queued, asked.max_gpu_hours), asked.period
    return caps if period is None else replace(caps, period=checks.duration("period", period) or 0)
