"""Decisions to call a webhook. Each call has a number, by which it is ended."""

from enum import StrEnum

from tenure.schemas.frozen import Tagged


class CallPerson(Tagged, frozen=True):
    """The webhook is to be told of something that only a person can mend."""

    number: int
    host: str | None
    job: int | None
    reason: str


class News(StrEnum):
    STARTED = "started"
    PREEMPTED = "preempted"
    RESTARTING = "restarting"  # again and again
    ENDED = "ended"


class TellOwner(Tagged, frozen=True):
    """A job's own webhook is to be told. It is numbered among the calls."""

    number: int
    job: int
    run: int
    news: News
    reason: str
    user: str = ""


class EndCall(Tagged, frozen=True):
    """That call has been made, and is not made again."""

    number: int
    reason: str


Call = CallPerson | TellOwner


# MERGED: The decision that an event changes nothing.


class Refusal(StrEnum):
    """Why an event changed nothing."""

    INVALID = "invalid"
    UNKNOWN = "unknown"  # no such job or host
    REPEATED = "repeated"  # what it asks for is so already
    CONFLICT = "conflict"
    UNREADABLE = "unreadable"
    FAULT = "fault"  # of the scheduler's own


class Refuse(Tagged, frozen=True):
    """An event changes nothing. For a repeated submission, `job` is the job that it made before."""

    refusal: Refusal
    reason: str
    job: int | None = None
    user: str | None = None
    key: str | None = None
