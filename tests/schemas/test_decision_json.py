"""The JSON form of a decision loses nothing, and has all of its times in seconds."""

import json
import re
from inspect import getsource
from typing import get_args

import msgspec

from tenure.schemas.causes import Text
from tenure.schemas.decision_json import TIMED_FIELDS, as_json, from_json
from tenure.schemas.decisions import Decision, Published, Reserve
from tenure.schemas.events import Event
from tenure.schemas.jobs import Member
from tests.support.policy.random_lab import random_steps


def structs_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        yield annotation
        inner = [field.type for field in msgspec.structs.fields(annotation)]
    else:
        inner = get_args(annotation)
    for each in inner:
        yield from structs_in(each)


def test_every_field_in_milliseconds_is_converted():
    """`Millis` is `int` at run time, so only the source tells them apart."""
    source = "".join(map(getsource, {Published, *structs_in(Decision), *structs_in(Event)}))
    assert set(re.findall(r"(?m)^    (\w+): Millis\b", source)) == TIMED_FIELDS


def test_a_decision_is_one_flat_object():
    assert as_json(Published(7, 2, 1_500, Reserve(3, (), 60_250, Text("next in line")))) == {
        **{"type": "reserve", "step": 7, "index": 2, "time": 1.5},
        **{"job": 3, "members": (), "start_by": 60.25, "reason": "next in line"},
        "why": {"type": "text", "text": "next in line"},
        **{"victims": (), "cap_victims": (), "grounds": ()},
    }


def test_a_part_of_a_gpu_is_from_0_to_1_as_in_a_job():
    published = Published(7, 2, 0, Reserve(3, (Member("h", (0,), gpu_part=250),), 0, Text("")))
    assert as_json(published)["members"][0]["gpu_part"] == 0.25
    assert from_json(as_json(published)) == published


def test_a_decision_comes_back_as_it_was():
    for step in random_steps(seed=1, count=300):
        for published in step.published():
            assert from_json(json.loads(json.dumps(as_json(published)))) == published


def test_a_cause_that_this_release_does_not_know_is_kept_in_words():
    flat = as_json(Published(7, 2, 0, Reserve(3, (), 0, Text("")))) | {"reason": "it is its day"}
    assert from_json(flat | {"why": {"type": "its_day"}}).decision.why == Text("it is its day")
