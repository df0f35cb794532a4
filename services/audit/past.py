"""The cluster as it stood at a past moment, and how people name one."""

import re
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.transitions import apply_step
from tenure.schemas.errors import BadInput
from tenure.schemas.times import calendar_time
from tenure.schemas.units import SECOND, Millis, parse_duration, seconds
from tenure.services.audit.chain import Chain
from tenure.streams.journal import Head

_LONG_UNIT = re.compile(r"(?:day|hour|hr|minute|min|second|sec)s?")
_FORMS = 'Write 2026-03-01T14:30 (local), 2026-03-01T14:30Z, a Unix time, "2h ago" or now.'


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


def parse_time(text: str, now: Millis) -> Millis:
    """A time that is not after `now`. One with no zone is local."""
    try:
        time = _time_in(text.strip().lower(), now)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{text!r} is not a time. {_FORMS}") from error
    if time > now:
        raise BadInput(f"{text!r} is still to come: it is now {iso_time(now)}. {_FORMS}")
    return time


def _time_in(words: str, now: Millis) -> Millis:
    if words == "now":
        return now
    if words.endswith("ago"):
        duration = _LONG_UNIT.sub(lambda unit: unit[0][0], words.removesuffix("ago"))
        return now - parse_duration(duration)
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", words):
        return round(float(words) * SECOND)
    return calendar_time(words, now)


def iso_time(time: Millis) -> str:
    """Local and exact, in a form that `parse_time` reads."""
    return datetime.fromtimestamp(seconds(time)).astimezone().isoformat(timespec="milliseconds")
