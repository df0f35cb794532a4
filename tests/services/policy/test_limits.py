"""Bounds that a scenario would take too many lines to reach."""

from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.events import ChangeRequested, HostJoined, JobSubmitted
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Array, JobRequest, JobState, Span
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.services.policy import notifications
from tenure.services.policy.core import decide
from tenure.services.policy.handlers import admission
from tenure.services.policy.runs.run_exit import MAX_WARNED_RUNS
from tests.support.policy.scenario import ScenarioPlayer


def stage_with(line):
    stage = ScenarioPlayer()
    stage.play(line)
    return stage


def test_live_jobs_are_limited_for_each_person_and_in_all(monkeypatch):
    monkeypatch.setattr(admission, "MAX_LIVE_JOBS_PER_USER", 10)
    monkeypatch.setattr(admission, "MAX_LIVE_JOBS", 15)
    stage = stage_with("hosts 1x8; budgets a=1; submit 1-10 user=u1 array=0-9 hold=yes")
    (refusal,) = stage.play("0:01  submit 11 user=u1")
    assert "u1 has 10 live jobs, and 1 more would pass the limit of 10" in refusal
    (refusal,) = stage.play("0:02  submit 11-16 user=u2 array=0-5")
    assert "the cluster has 10 live jobs, and 6 more would pass the limit of 15" in refusal
    stage.play("0:03  cancel 1; submit 11 user=u1")
    assert stage.cluster.jobs[11].state is JobState.RUNNING


def test_a_step_ends_after_a_large_array():
    stage = ScenarioPlayer()
    array = JobRequest("u1", array=Array((Span(1, MAX_ARRAY_TASKS),)), hold=True)
    events = [HostJoined(HostSpec("h", 8, 8)), JobSubmitted(array), JobSubmitted(array)]
    verdict = decide(stage.cluster, 1, events)
    assert (len(verdict.answers), verdict.wake_at) == (2, 1)


def test_a_job_that_always_leaves_at_its_warning_fails_in_the_end():
    stage = stage_with("hosts 1x8; budgets a=1; submit 1 gpus=1 time_limit=1h")
    for minute in range(MAX_WARNED_RUNS + 1):
        assert stage.cluster.jobs[1].state is JobState.RUNNING
        told = stage.play(f"0:{minute}  exit 1 ending=warned")
    assert stage.cluster.jobs[1].state is JobState.FAILED
    assert told[0].endswith(f"it has gone on {MAX_WARNED_RUNS} times")


def test_one_persons_dead_webhook_holds_a_bounded_number_of_calls(monkeypatch):
    monkeypatch.setattr(notifications, "MAX_WAITING_CALLS_PER_USER", 3)
    stage = stage_with("hosts 1x8; budgets a=1; submit 1-5 user=u1 gpus=1 webhook=yes")
    stage.play("0:01  submit 6 user=u2 gpus=1 webhook=yes")
    calls = [call for call in stage.cluster.calls.values() if isinstance(call, d.TellOwner)]
    assert [call.user for call in calls] == ["u1", "u1", "u1", "u2"]


def test_a_change_to_a_task_does_not_repeat_its_array_and_dependencies():
    stage = stage_with("hosts 1x8; budgets a=1; submit 1 hold=yes; submit 2-4 array=0-2 after_ok=1")
    before = stage.cluster.jobs[3].request
    changed = ChangeRequested(3, replace(before, priority=5), "owner")
    ((amend,),) = decide(stage.cluster, 1, [changed]).answers
    assert (amend.terms.request.array, amend.terms.request.after) == (None, ())
    assert stage.cluster.jobs[3].request == changed.request
