"""The codecs, the published schemas, and the promise that old records stay readable."""

import io
import json
import random

import avro.io
import avro.schema
import fastavro
import msgspec
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from msgspec import inspect as types

from tenure.schemas import decisions, events, steps
from tenure.schemas.avro.codec import (
    CODECS,
    HEADER_BYTES,
    JOB_EVENTS,
    SCHEMA_FOLDER,
    Codec,
    SharingCodec,
    Undecodable,
    header_of,
)
from tenure.schemas.jobs import JobRequest

TYPES = {
    "job_event": events.JobEvent,
    "admin_event": events.AdminEvent,
    "host_event": events.HostEvent,
    "usage_event": events.UsageEvent,
    "decision": decisions.Published,
    "step": steps.Step,
}
EXTREMES = {
    types.NoneType: [None],
    types.BoolType: [False, True],
    types.IntType: [0, -1, 8, 2**63 - 1, -(2**63)],
    types.FloatType: [0.0, 0.1, 1e300],
    types.StrType: ["", "vision", "\0\n", "模型 🙂"],
    types.BytesType: [b"", b"\xff\0"],
}
PUBLISH = "Run `python -m tenure.schemas.publish`."

every_codec = pytest.mark.parametrize("codec", CODECS, ids=lambda codec: codec.name)


def any_value(info, dice):
    if isinstance(info, types.UnionType):
        return any_value(dice.choice(info.types), dice)
    if isinstance(info, types.StructType):
        return info.cls(*[any_value(field.type, dice) for field in info.fields])
    if isinstance(info, types.VarTupleType):
        return tuple(any_value(info.item_type, dice) for _ in range(dice.randrange(3)))
    return dice.choice(list(info.cls) if isinstance(info, types.EnumType) else EXTREMES[type(info)])


def samples(codec, count):
    dice, info = random.Random(1), types.type_info(TYPES[codec.name])
    return [any_value(info, dice) for _ in range(count)]


def parsed(schema):
    return avro.schema.parse(json.dumps(schema))


def can_read(reader, writer):
    result = ReaderWriterCompatibilityChecker().get_compatibility(parsed(reader), parsed(writer))
    return result.compatibility is SchemaCompatibilityType.compatible


@every_codec
def test_any_value_comes_back_as_it_was(codec):
    for value in samples(codec, 300):
        assert codec.decode(codec.encode(value)) == value


@every_codec
def test_apache_avro_reads_the_same_bytes_with_the_published_schema(codec):
    schema = avro.schema.parse((SCHEMA_FOLDER / f"{codec.name}.avsc").read_text())
    for value in samples(codec, 30):
        data = io.BytesIO(codec.encode(value))
        assert data.read(HEADER_BYTES) == b"\xc3\x01" + schema.fingerprint()
        avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(data))
        assert data.read() == b""


@every_codec
def test_a_plain_reader_sees_every_field_and_each_reason(codec):
    schema = fastavro.parse_schema(codec.schema)
    for value in samples(codec, 100):
        body, again = codec.encode(value)[HEADER_BYTES:], io.BytesIO()
        plain = fastavro.schemaless_reader(io.BytesIO(body), schema, return_record_name=True)
        fastavro.schemaless_writer(again, schema, plain)
        assert again.getvalue() == body
        assert_alike(plain, value)


def assert_alike(plain, value):
    if isinstance(plain, tuple):
        name, plain = plain
        assert name == f"tenure.{type(value).__name__}"
    if isinstance(plain, dict):
        plain, value = list(plain.values()), [getattr(value, field) for field in plain]
    if isinstance(plain, list):
        for pair in zip(plain, value, strict=True):
            assert_alike(*pair)
    else:
        assert plain == value


def test_two_readers_share_a_step_unless_too_much_was_read_between(monkeypatch):
    codec = SharingCodec("step", steps.Step)
    first, second = map(codec.encode, samples(codec, 2))
    assert codec.decode(first) is codec.decode(first)
    monkeypatch.setattr("tenure.schemas.avro.codec.SHARED_BYTES", len(first) + len(second) - 1)
    early, _, late = map(codec.decode, (first, second, first))
    assert early == late and early is not late


def test_a_step_is_handed_to_readers_only_if_its_maker_shares_it():
    codec = SharingCodec("step", steps.Step)
    shared, unshared = samples(codec, 2)
    codec.share(shared, codec.encode(shared))
    assert codec.decode(codec.encode(shared)) is shared
    assert codec.decode(codec.encode(unshared)) is not unshared


@every_codec
def test_the_published_schema_is_current_and_kept(codec):
    assert json.loads((SCHEMA_FOLDER / f"{codec.name}.avsc").read_text()) == codec.schema, PUBLISH
    assert codec.header in map(header_of, codec.history()), PUBLISH


def test_no_kept_schema_was_edited():
    for path in SCHEMA_FOLDER.glob("history/*.avsc"):
        assert header_of(json.loads(path.read_text()))[2:].hex() == path.name.split(".")[1]


@every_codec
def test_the_schema_reads_what_every_earlier_one_wrote(codec):
    for earlier in codec.history():
        assert can_read(codec.schema, earlier), (
            f"{codec.name} cannot read {header_of(earlier)[2:].hex()}. Give a new field a default, "
            "and take away no branch or symbol."
        )


@pytest.mark.parametrize(
    ("before", "after", "compatible"),
    [
        ('{"name": "key",', '{"name": "new", "type": "long", "default": 0}, {"name": "key",', True),
        ('{"name": "key",', '{"name": "new", "type": "long"}, {"name": "key",', False),
        ('{"name": "step", "type": "long"}', '{"name": "step", "type": "int"}', False),
        ('{"name": "user", "type": "string"}', '{"name": "owner", "type": "string"}', False),
        ('"tenure.Undrain"', '"tenure.Resume"', False),
        ('"timed_out", ', "", False),
    ],
    ids=["default", "no default", "narrower", "field renamed", "branch renamed", "symbol gone"],
)
def test_that_check_can_fail(before, after, compatible):
    text = json.dumps(Codec("decision", decisions.Published).schema)
    assert before in text
    assert can_read(json.loads(text.replace(before, after, 1)), json.loads(text)) is compatible


def test_a_record_of_an_earlier_schema_is_read_with_the_new_defaults(tmp_path):
    old_request = msgspec.defstruct("JobRequest", [("user", str), ("gpus", int, 0)])
    old_submitted = msgspec.defstruct("JobSubmitted", [("request", old_request)], tag=True)
    old = Codec("job_event", old_submitted | msgspec.defstruct("CancelRequested", [], tag=True))
    data = old.encode(old_submitted(old_request("vision0", 8)))
    with pytest.raises(Undecodable, match="no job_event schema that this version knows"):
        JOB_EVENTS.decode(data)

    (tmp_path / "history").mkdir()
    (tmp_path / "history" / "job_event.old.avsc").write_text(json.dumps(old.schema))
    read = Codec("job_event", events.JobEvent, tmp_path).decode(data)
    assert read == events.JobSubmitted(JobRequest("vision0", gpus=8))


@every_codec
def test_a_record_cut_short_or_run_on_is_refused(codec):
    (data,) = map(codec.encode, samples(codec, 1))
    for damaged in [data + b"\0", *[data[:length] for length in range(len(data))]]:
        with pytest.raises(Undecodable):
            codec.decode(damaged)


def test_a_negative_branch_is_not_read_as_another_event():
    cancel = JOB_EVENTS.encode(events.CancelRequested(7, "ana"))
    for branch in range(1, 12, 2):
        with pytest.raises(Undecodable):
            JOB_EVENTS.decode(JOB_EVENTS.header + bytes([branch]) + cancel[HEADER_BYTES + 1 :])
