"""The cluster as it stood at a past moment, and how people write such a moment."""

import time
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply_step
from tenure.schemas.errors import BadInput
from tenure.schemas.times import parse_time_past
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.audit.chain import Chain
from tenure.streams.journal import Head


class Past(NamedTuple):
    cluster: Cluster
    time: Millis
    head: Head  # the last step by then


async def cluster_at(chain: Chain, time: Millis | None = None) -> Past:
    """The state after every step up to and including `time`, or by default after the last."""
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


def parse_time(text: str, now: Millis | None = None) -> Millis:
    """A time that is not after `now`. One with no zone is local."""
    now = round(time.time() * SECOND) if now is None else now
    if (moment := parse_time_past(text, now)) > now:
        raise BadInput(f"{text!r} is still to come: it is now {iso_time(now)}. Give a past time.")
    return moment


def iso_time(moment: Millis) -> str:
    """Local and exact, in a form that `parse_time` reads."""
    return datetime.fromtimestamp(seconds(moment)).astimezone().isoformat(timespec="milliseconds")
