"""A step may name jobs that the fold has forgotten, before the step or within it."""

import pytest
from sqlalchemy import select

from tenure.projections.processors.journal import Processor
from tenure.projections.sql import tables
from tenure.projections.state import transitions
from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import After, Array, Awaited, Ending, JobRequest, Span
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import DAY
from tenure.services.policy.core import POLICY_VERSION, decide
from tests.support.storage.journals import commit_steps, rechained

SET_UP = [
    e.ConfigChanged(Config((Budget("a", 1.0),)), "admin"),
    e.HostJoined(HostSpec("h", 8, 8)),
]


def submit(**terms):
    return e.JobSubmitted(JobRequest(user="ada", budget="a", gpus=1, **terms))


@pytest.fixture
def states_after(open_log, open_database, tmp_path):
    """Takes a time and events for each step, and gives the jobs' states as SQL has them."""

    async def process(*batches):
        cluster, steps = Cluster(), []
        for time, events in batches:
            verdict = decide(cluster, time, events)
            answered = zip(events, verdict.answers, strict=True)
            intakes = tuple(Intake("test", 0, *each) for each in answered)
            steps.append(Step(0, "", 1, time, POLICY_VERSION, "", intakes, verdict.cycle))
        log, database = await open_log(), await open_database(tmp_path / "tenure.db")
        await commit_steps(log, rechained(steps))
        await Processor(log, database).handle([])
        query = select(tables.jobs.c.state).order_by(tables.jobs.c.id)
        return [row.state for row in await database.read(query)]

    return process


async def test_an_array_starts_after_one_of_its_tasks_was_forgotten(states_after):
    array = submit(array=Array((Span(0, 2),)), after=(After(1, Awaited.OK),))
    states = await states_after(
        (1, [*SET_UP, submit(hold=True), array, e.CancelRequested(3, "ada")]),
        (8 * DAY, [e.ReleaseRequested(1, "ada")]),
        (8 * DAY + 1, [e.RunExited(1, 1, "h", Ending.EXITED, 0)]),
    )
    assert states == ["succeeded", "running", "cancelled", "running"]


async def test_jobs_that_end_and_are_forgotten_in_one_step_are_stored(states_after, monkeypatch):
    monkeypatch.setattr(transitions, "ENDED_JOBS_KEPT", 1)
    ends = [e.RunExited(1, 1, "h", Ending.EXITED, 0), submit(), submit()]
    ends += [e.CancelRequested(2, "ada"), e.CancelRequested(3, "ada")]
    states = await states_after((1, [*SET_UP, submit()]), (2, ends))
    assert states == ["succeeded", "cancelled", "cancelled"]
