"""Puts a step's decisions in the service's log: a host's troubles always, and the rest to debug."""

import logging

from tenure.schemas import decisions as d
from tenure.schemas.steps import Step

logger = logging.getLogger(__name__)

_NOTABLE = frozenset({d.LoseHost, d.Drain, d.Undrain, d.EndRepair, d.Condemn})


def narrate(step: Step) -> None:
    tells_all = logger.isEnabledFor(logging.DEBUG)
    for decision in step.decisions():
        if type(decision) in _NOTABLE:
            _tell(logging.INFO, step, decision)
        elif tells_all:
            _tell(logging.DEBUG, step, decision)


def _tell(level: int, step: Step, decision: d.Decision) -> None:
    host = d.host_of(decision) if isinstance(decision, d.AboutHost) else None
    fields = {"step": step.number, "job": getattr(decision, "job", None), "host": host}
    what = (decision.__struct_config__.tag, host or fields["job"])
    logger.log(
        level, "%s: %s", " ".join(map(str, filter(None, what))), decision.reason, extra=fields
    )
