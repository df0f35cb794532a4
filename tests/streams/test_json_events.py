"""Job events that are written as JSON."""

import json

import pytest

from tenure.schemas import events as e
from tenure.schemas.avro.codec import JOB_EVENTS
from tenure.schemas.jobs import After, Awaited, Command, JobRequest
from tenure.schemas.needs import Needs
from tenure.streams.events import decode_event
from tenure.streams.log import Record
from tenure.streams.topics import Topic

COMMAND = {"argv": ["train", "hunter2"], "folder": "/"}


def decoded(value, topic=Topic.JOBS):
    return decode_event(Record(topic, 0, value, None))


def submission(**fields):
    request = {"user": "ada", "key": "k", "command": COMMAND} | fields
    return json.dumps({"type": "job_submitted", "request": request}).encode()


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b" \r\n"])
def test_times_are_seconds_and_a_part_is_a_fraction(start):
    value = submission(
        gpus=1,
        min_runtime=90.5,
        grace=None,
        begin=1_900_000_000,
        needs={"gpu_part": 0.25},
        after=[{"job": 3, "awaited": "any"}],
        command=COMMAND | {"stall_timeout": 60, "warn_before": 5},
    )
    command = Command(("train", "hunter2"), "/", stall_timeout=60_000, warn_before=5000)
    request = JobRequest(
        *("ada", command, 1, None, 90_500),
        key="k",
        begin=1_900_000_000_000,
        needs=Needs(gpu_part=250),
        after=(After(3, Awaited.ANY),),
    )
    assert decoded(start + value + b"\r\n") == e.JobSubmitted(request)


def test_controls_are_read_and_other_topics_take_no_json():
    cancel = b'{"type": "cancel_requested", "job": 7, "by": "ada"}'
    assert decoded(cancel) == e.CancelRequested(7, "ada")
    assert isinstance(decoded(cancel, Topic.ADMIN), e.Unreadable)
    drain = b'{"type": "drain_requested", "host": "h", "by": "ada"}'
    assert "must be one of job_submitted, cancel_requested" in decoded(drain).fault


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpu": 8}, "`$.request` has no field 'gpu'. Did you mean gpus?"),
        ({"after": [{"id": 1}]}, "`$.request.after[0]` has no field 'id'"),
        ({"gpus": 1.9}, "Expected `int`, got `float` - at `$.request.gpus`"),
        ({"gpus": 2**63}, "must fit in 64 bits"),
        ({"min_runtime": "8h"}, "`$.request.min_runtime` must be a number of seconds"),
        ({"grace": True}, "must be a number of seconds"),
        ({"time_limit": 1e308}, "must be a number of seconds"),
        ({"needs": {"gpu_part": -1}}, "from 0 to 1"),
        ({"command": None}, "has no `command`"),
        ({"command": "train hunter2"}, "at `$.request.command`"),
        ({"command": COMMAND | {"argv": "train hunter2"}}, "at `$.request.command.argv`"),
        ({"command": {"argv": ["train"]}}, "missing required field `folder`"),
        ({"command": COMMAND | {"argv": ["x" * 200_000]}}, "the limit is 131,072"),
        ({"suspend": "x" * 100_000}, "Invalid enum value"),
    ],
)
def test_a_mistake_is_named_under_the_senders_key(fields, words):
    event = decoded(submission(**fields))
    assert (event.user, event.key) == ("ada", "k")
    assert words in event.fault and "hunter2" not in event.fault and len(event.fault) <= 500


@pytest.mark.parametrize(
    "value",
    [
        *(b"{", b"{}", b"[]", b"{} {}", b'{"type": []}', b'{"a": "\xff"}', b'{"a": "\\ud800"}'),
        *(b'{"a": NaN}', b'{"a": 1e999}', b'{"type": "job_submitted", "request": 1}'),
        b'{"a":' + b"[" * 100_000,
        b'{"a":' + b"9" * 10_000 + b"}",
        submission(user=["ada"], key="k" * 10_000),
        submission(comment="x" * 1_000_000),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_garbage_is_unreadable(value):
    event = decoded(value)
    assert (type(event), event.size, event.user, event.key) == (
        e.Unreadable,
        len(value),
        None,
        None,
    )


def test_plain_text_is_told_of_both_forms():
    assert "as Avro does, and is not one JSON object" in decoded(b"train --gpus 8").fault


def test_avro_is_never_taken_for_json():
    event = e.CancelRequested(123, "{")
    assert decoded(JOB_EVENTS.encode(event)) == event
