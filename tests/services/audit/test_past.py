"""`tenure audit at`."""

import time
from itertools import pairwise

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.units import HOUR, MINUTE, SECOND
from tenure.services.audit.past import iso_time, parse_time
from tests.support.storage.journals import hash_of

NOW = 1_700_000_000 * SECOND  # 2023-11-14T22:13:20Z


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "LAB-2")
        time.tzset()
        yield
    time.tzset()


def seen(cluster):
    running = [job for job in cluster.live.values() if job.run]
    held = {str(job.id): {m.host: list(m.gpus) for m in job.run.members} for job in running}
    return list(cluster.live), held


def test_a_step_shows_what_the_scheduler_then_held(audit, past_lab):
    history = [(step, seen(past_lab.cluster)) for step in past_lab.steps(150)]
    audit.store([step for step, _ in history])
    assert any(held for _, (_, held) in history[::10])
    for step, (jobs, held) in history[::10]:
        moment = audit.json("at", "--step", step.number)
        assert ([job["id"] for job in moment["jobs"]], moment["held"]) == (jobs, held)
        assert moment["head"] == hash_of(step)
        gpus = sum(len(each) for hosts in held.values() for each in hosts.values())
        tops = [budget for budget in moment["budgets"] if budget["name"].isalpha()]
        assert sum(budget["gpus_held"] for budget in tops) <= gpus
        tables = audit("at", "--step", step.number)
        assert f"after step {step.number}:" in tables and "h-4" in tables


def test_a_time_takes_in_every_step_up_to_it_and_use_runs_on_between_steps(audit, past_lab):
    steps = list(past_lab.steps(100))
    audit.store(steps)
    gaps = [(a, b) for a, b in pairwise(steps[20:]) if b.time - a.time > MINUTE]
    grew = []
    for before, after in gaps[:5]:
        first, last = (audit.json("at", iso_time(t)) for t in (before.time, after.time - 1))
        assert first["step"] == last["step"] == before.number
        used = [sum(each["used_gpu_seconds"] for each in m["budgets"]) for m in (first, last)]
        grew.append(used[1] > used[0])
    assert any(grew)
    assert audit.json("at", "now")["step"] == 100


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("", "either a time or --step"),
        ("now --step 3", "either a time or --step"),
        ("--step 0", "from 1 up"),
        ("--step 21", "steps 1 to 20"),
        ("2001-01-01", "the journal begins later, at 2023-11-1"),
        ("2999-01-01", "still to come"),
        ("last tuesday", "is not a time"),
    ],
)
def test_a_moment_that_the_journal_lacks_is_refused(audit, past_lab, words, says):
    audit.store(past_lab.steps(20))
    assert says in audit.refusal("at", *words.split())


@pytest.mark.parametrize(
    ("text", "ago"),
    [
        ("now", 0),
        ("2h", 2 * HOUR),
        ("2h ago", 2 * HOUR),
        ("1 hour 30 minutes ago", 90 * MINUTE),
        ("1699999999.5", SECOND // 2),
        ("2023-11-14T22:13:00Z", 20 * SECOND),
        ("2023-11-14 23:13:20", HOUR),
        ("2023-11-14T23:13:20+01:00", 0),
        ("00:10:20", 3 * MINUTE),
    ],
)
def test_the_ways_to_name_a_time(two_hours_east, text, ago):
    assert parse_time(text, NOW) == NOW - ago


@pytest.mark.parametrize("text", ["ago", "01/02/2023", "9" * 400, "0001-01-01", "-5"])
def test_what_is_no_time_gets_the_forms(two_hours_east, text):
    with pytest.raises(BadInput, match="Write 2026-03-01T14:30"):
        parse_time(text, NOW)
