"""The decisions of 0.1.0 keep their authors and causes, which it stored only as words."""

import io
import re

import fastavro
import msgspec
import pytest

from tenure.schemas import causes as c
from tenure.schemas.avro.codec import HEADER_BYTES, STEPS, header_of
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Ending
from tenure.schemas.migration import migrate, was_out_of_memory
from tests.releases.write_home import HOMES

NO_MEMORY = "it ran out of its 100 MiB of memory; ask for more with --memory"
PLANNED = c.Requested(c.RequestKind.MAINTENANCE_PLANNED, "ops", "new fans")


@pytest.mark.parametrize(
    ("kind", "reason", "why"),
    [
        ("finish", "cancelled by a.b", c.Requested(c.RequestKind.CANCELLED, "a.b")),
        (
            "configure",
            "configured by ops: by request: two\nlines",
            c.Requested(c.RequestKind.CONFIGURED, "ops", "by request: two\nlines"),
        ),
        ("end_change", "called off by lead", c.Requested(c.RequestKind.CALLED_OFF, "lead")),
        ("finish", "cancelled by a; b: c", c.Requested(c.RequestKind.CANCELLED, "a; b: c")),
        ("undrain", "given back by ops: 2", c.Requested(c.RequestKind.UNDRAINED, "ops: 2")),
        (
            "defer",
            "released by a; b; it waits 1m for its lease to end",
            c.then(
                c.Requested(c.RequestKind.RELEASED, "a; b"),
                c.Text("it waits 1m for its lease to end"),
            ),
        ),
        ("end_change", "made as planned", c.Text("made as planned")),
        ("change_budget", "cancelled by mistake", c.ManagersNote("cancelled by mistake")),
        ("undrain", "given back by ops", c.Requested(c.RequestKind.UNDRAINED, "ops")),
        ("drain", "drained for maintenance planned by ops: new fans", c.MaintenanceBegun(PLANNED)),
        ("drain", "found dead: XID 79", c.FoundSick(c.Checked(Condition.DEAD, "XID 79"))),
        ("reserve", "in the debug lane", c.InDebugLane()),
        ("requeue", "preempted for job 7: its turn", c.Preempted(c.Text("its turn"), 7)),
        (
            "finish",
            f"exited with code 137 on h-1: {NO_MEMORY}",
            c.Exited("h-1", Ending.EXITED, 137, NO_MEMORY, out_of_memory=True),
        ),
        (
            "defer",
            "exited with code 1 on h-1; retry 1 of 2 follows in 30s",
            c.then(c.Exited("h-1", Ending.EXITED, 1), c.Text("retry 1 of 2 follows in 30s")),
        ),
        (
            "amend",
            "enlarged by a, so its wait starts again",
            c.then(c.Requested(c.RequestKind.ENLARGED, "a"), c.Text("its wait starts again")),
        ),
    ],
)
def test_a_reason_becomes_its_cause(kind, reason, why):
    old = {"type": kind, "reason": reason, "by": "lead", "terms": {"reason": "admitted"}}
    assert migrate(old)["why"] == msgspec.to_builtins(why)


@pytest.mark.parametrize(
    ("reason", "why"),
    [("closed, and empty", c.ClosedAndEmpty()), ("a new grant", c.ManagersNote("a new grant"))],
)
def test_a_change_to_a_budget_with_no_author_keeps_its_reason(reason, why):
    old = {"type": "change_budget", "reason": reason, "by": ""}
    assert migrate(old)["why"] == msgspec.to_builtins(why)


@pytest.mark.parametrize(
    ("detail", "said", "expected"),
    [(NO_MEMORY, None, True), ("", None, False), (NO_MEMORY, False, False), ("", True, True)],
)
def test_words_tell_of_no_memory_only_if_the_agent_does_not_say(detail, said, expected):
    exited = RunExited(1, 1, "h-1", Ending.EXITED, 137, detail, out_of_memory=said)
    assert was_out_of_memory(exited) is expected


def decisions_with_their_stored_reasons():
    schemas = {header_of(each): fastavro.parse_schema(each) for each in STEPS.history()}
    for lab in sorted((HOMES / "0.1.0").glob("labs/*.avro")):
        for entry in fastavro.reader(io.BytesIO(lab.read_bytes())):
            if stored := entry.get("stored"):
                schema = schemas[stored[:HEADER_BYTES]]
                old = fastavro.schemaless_reader(io.BytesIO(stored[HEADER_BYTES:]), schema)
                plain = [*(each for i in old["intakes"] for each in i["answer"]), *old["cycle"]]
                reasons = (each["reason"] for each in plain)
                yield from zip(STEPS.decode(stored).decisions(), reasons, strict=True)


def test_the_journals_of_that_release_keep_every_reason_and_author():
    def words(reason):
        return set(re.findall(r"[\w-]+", reason)) - {"so", "given", "back", "undrained"}

    authors = 0
    for decision, stored in decisions_with_their_stored_reasons():
        assert words(decision.reason) == words(stored) or decision.why == c.ClosedAndEmpty()
        if (found := re.match(r"[a-z ]+ by (\w+)", stored)) and hasattr(decision, "why"):
            asked = decision.why.find(c.Requested) or decision.why.find(c.HeldBy)
            if not stored.startswith(("reclaimed", "held by its", "its promise", "drained for")):
                assert asked.by == found[1], stored
                authors += 1
    assert authors > 100
