"""The cluster as it stood at a past moment."""

from contextlib import aclosing
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply_step
from tenure.schemas.errors import BadInput
from tenure.schemas.units import Millis
from tenure.services.audit.chain import Chain
from tenure.services.audit.moments import iso_time
from tenure.streams.journal import Head


class Past(NamedTuple):
    cluster: Cluster
    time: Millis
    head: Head  # the last step by then


async def cluster_at(chain: Chain, time: Millis | None = None) -> Past:
    """After every step up to and including that time; with none, after the chain's last step."""
    past = Past(Cluster(), 0, Head())
    async with aclosing(chain):
        async for step, _, head in chain:
            if time is not None and step.time > time:
                if not past.head.step:
                    raise BadInput(
                        f"the journal begins later, at {iso_time(step.time)}. "
                        "Give a time from then on."
                    )
                break
            apply_step(past.cluster, step)
            past = Past(past.cluster, step.time if time is None else time, head)
    return past
