"""Which topic each event travels on, and how it is written there and read back."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from tenure.schemas.avro.codec import (
    ADMIN_EVENTS,
    HOST_EVENTS,
    JOB_EVENTS,
    MARKER,
    USAGE_EVENTS,
    Codec,
    Undecodable,
)
from tenure.schemas.errors import BadInput
from tenure.schemas.event_json import BadJsonEvent, job_event_from
from tenure.schemas.events import (
    AdminEvent,
    ConfigChanged,
    Event,
    HostJoined,
    JobEvent,
    JobSubmitted,
    PeopleChanged,
    Unreadable,
    UsageEvent,
)
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.limits import MAX_EVENT_BYTES
from tenure.schemas.usage import UsageSampled, find_sample_fault
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

T = TypeVar("T")

# For a whole configuration, or an import of people. With its framing, this is the largest record
# that managed Kafka brokers allow.
MAX_CONFIG_EVENT_BYTES = 8 * 1024 * 1024 - 4096
# For a job with its array and dependencies, or a host with its links and devices. This fits within
# Kafka's default limit on a record.
MAX_LONG_EVENT_BYTES = 1_000_000

# Each topic has its own schema, so that a client which may submit jobs cannot change budgets.
INPUT_CODECS: dict[Topic, Codec[Any]] = {
    Topic.ADMIN: ADMIN_EVENTS,
    Topic.HOSTS: HOST_EVENTS,
    Topic.JOBS: JOB_EVENTS,
}


def topic_of(event: Event) -> Topic:
    if isinstance(event, JobEvent):
        return Topic.JOBS
    return Topic.ADMIN if isinstance(event, AdminEvent) else Topic.HOSTS


def encode_event(event: Event) -> bytes:
    try:
        value = INPUT_CODECS[topic_of(event)].encode(event)
    except OverflowError as error:
        raise BadInput("a number is too large: it must fit in 64 bits.") from error
    except UnicodeEncodeError as error:
        raise BadInput(
            f"{error.object[:80]!r} is not valid UTF-8. Rename or re-encode it."
        ) from error
    if len(value) > MAX_EVENT_BYTES and len(value) > (limit := _limit_for(event)):
        remedy = "Move long arguments into a file" if isinstance(event, JobEvent) else "Send less"
        raise BadInput(
            f"the request takes {len(value):,} bytes, and the limit is {limit:,}. {remedy}."
        )
    return value


def _limit_for(event: object) -> int:
    if isinstance(event, ConfigChanged | PeopleChanged):
        return MAX_CONFIG_EVENT_BYTES
    if isinstance(event, JobSubmitted):
        rest = replace(event, request=replace(event.request, array=None, after=()))
        if len(JOB_EVENTS.encode(rest)) <= MAX_EVENT_BYTES:
            return MAX_LONG_EVENT_BYTES
    return MAX_LONG_EVENT_BYTES if isinstance(event, HostJoined) else MAX_EVENT_BYTES


async def send(log: Log, events: Sequence[Event]) -> list[int]:
    """Append events that share a topic, and give their offsets."""
    (topic,) = {topic_of(event) for event in events}
    return await log.append(topic, [encode_event(event) for event in events])


def _decode_bounded(codec: Codec[T], value: bytes) -> T:
    if len(value) <= MAX_EVENT_BYTES:
        return codec.decode(value)
    limit = MAX_EVENT_BYTES
    if len(value) <= (MAX_CONFIG_EVENT_BYTES if codec is ADMIN_EVENTS else MAX_LONG_EVENT_BYTES):
        with suppress(Undecodable):
            if len(value) <= (limit := _limit_for(event := codec.decode(value))):
                return event
    raise Undecodable(f"it is over the limit of {limit:,} bytes")


def decode_usage(record: Record) -> UsageEvent:
    event = _decode_bounded(USAGE_EVENTS, record.value)
    if isinstance(event, UsageSampled) and (
        fault := find_host_name_fault(event.host) or find_sample_fault(event)
    ):
        raise Undecodable(fault)
    return event


def decode_event(record: Record) -> Event:
    """Never raises. A record that cannot be decoded becomes an `Unreadable` event."""
    value = record.value
    try:
        if record.topic == Topic.JOBS and not value.startswith(MARKER):
            return _decode_json(value)
        event: Event = _decode_bounded(INPUT_CODECS[record.topic], value)
    except Undecodable as fault:
        sender = (fault.user, fault.key) if isinstance(fault, BadJsonEvent) else ()
        return Unreadable(len(value), hashlib.sha256(value).hexdigest(), str(fault), *sender)
    return event


def _decode_json(value: bytes) -> JobEvent:
    if len(value) > MAX_LONG_EVENT_BYTES:
        raise Undecodable(f"it is over the limit of {MAX_LONG_EVENT_BYTES:,} bytes")
    # The journal will hold the event as Avro, so it must have an Avro form within the limits.
    return job_event_from(value, check=encode_event)
