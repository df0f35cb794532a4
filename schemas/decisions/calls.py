"""Decisions to call a webhook. Each call has a number, by which it is ended."""

from enum import StrEnum

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained


class CallPerson(Explained, frozen=True):
    """The webhook is to be told of something that only a person can mend."""

    number: int
    host: str | None
    job: int | None
    why: c.HostAlert | c.JobHeld | c.Text


class News(StrEnum):
    STARTED = "started"
    PREEMPTED = "preempted"
    RESTARTING = "restarting"  # again and again
    ENDED = "ended"
    LOST_WORK = "lost_work"
    HELD = "held"  # by the scheduler
    QUIET = "quiet"  # It may hang.
    ACTIVE = "active"  # after being quiet


class TellOwner(Explained, frozen=True):
    """A job's own webhook is to be told. It is numbered among the calls."""

    number: int
    job: int
    run: int
    news: News
    why: c.JobCause
    user: str = ""


class EndCall(Explained, frozen=True):
    """That call has been made, and is not made again."""

    number: int
    why: c.WebhookAnswered | c.Text


Call = CallPerson | TellOwner
