"""Any decision, and the form in which others see it."""

from msgspec.structs import replace

from tenure.schemas.decisions.base import Refuse
from tenure.schemas.decisions.calls import Call, EndCall
from tenure.schemas.decisions.config import AboutConfig, Configure, SeedUsage
from tenure.schemas.decisions.hosts import AboutHost
from tenure.schemas.decisions.jobs import AboutJob, Admit
from tenure.schemas.decisions.tiers import AboutTier
from tenure.schemas.decisions.tokens import AboutToken
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis

Decision = (
    AboutJob | AboutHost | AboutTier | Call | EndCall | SeedUsage | AboutConfig | Refuse
) | AboutToken


class Published(Frozen, frozen=True):
    """A decision as others may see it. `step` and `index` order and identify it."""

    step: int
    index: int
    time: Millis
    decision: Decision


def without_secrets(decision: Decision) -> Decision:
    """Leaves out a job's command, which only its owner may see, and the site's secrets."""
    if isinstance(decision, Configure):
        file = decision.file and decision.file.without_secrets()
        return replace(decision, config=decision.config.without_secrets(), file=file)
    if isinstance(decision, Admit):
        return replace(decision, request=replace(decision.request, command=None))
    return decision
