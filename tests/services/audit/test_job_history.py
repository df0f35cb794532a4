"""`tenure audit job`."""

import pytest

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import HOUR


@pytest.fixture
def steps(audit, past_lab):
    steps = list(past_lab.steps(200))
    audit.store(steps)
    return steps


def published(steps):
    return [each for step in steps for each in step.published()]


def test_a_history_has_every_decision_about_its_job_in_order_and_with_its_reason(audit, steps):
    for job in range(1, 40, 3):
        history = audit.json("job", job)
        about = [
            (each.step, each.index, each.decision.reason)
            for each in published(steps)
            if getattr(each.decision, "job", None) == job
        ]
        own = [each for each in history if (each["kind"], each.get("job")) == ("decision", job)]
        assert [(entry["step"], entry["index"], entry["reason"]) for entry in own] == about
        # The lab may ask to cancel an id before any job has it.
        kinds = [each["type"] for each in history]
        kinds = [kind for kind in kinds if kind not in ("cancel_requested", "refuse")]
        assert kinds[:2] == ["job_submitted", "admit"]
        assert len(audit("job", job).splitlines()) == 1 + len(history)


def test_a_preemption_is_in_both_histories_with_both_standings(audit, past_lab):
    config = Config((Budget("a", 1), Budget("b", 1)))
    past_lab.faults = False
    past_lab.pending = [e.ConfigChanged(config, "admin"), e.HostJoined(HostSpec("h-1", 8, 2))]
    steps = []
    for budget in ("a", "b"):
        past_lab.pending.append(e.JobSubmitted(JobRequest(user=budget, gpus=8, budget=budget)))
        steps.append(past_lab.step(list))
        past_lab.now += HOUR
    for _ in range(200):
        steps += filter(None, [past_lab.step(list)])
        if past_lab.cluster.jobs[2].run:
            break
    audit.store(steps)

    victims, preemptors = (
        next(entry for entry in audit.json("job", job) if entry["type"] == "preempt")
        for job in (1, 2)
    )
    assert victims == preemptors
    a, b = victims["standings"].values()
    assert a > 1 > b
    table = audit("job", 2)
    assert "run 1: preempted for job 2: " in table
    assert f"[standing: a {a:.2f}, b {b:.2f}]" in table


def test_a_lost_host_is_in_the_history_of_the_job_that_ran_there(audit, steps):
    step, job = next(
        (step, each.job)
        for step in steps
        for intake in step.intakes
        for each in intake.answer
        if isinstance(intake.answer[0], d.LoseHost) and isinstance(each, d.EndRun)
    )
    that_step = [entry["type"] for entry in audit.json("job", job) if entry["step"] == step.number]
    assert {"lose_host", "end_run"} <= set(that_step)


def test_a_job_that_never_was(audit, steps):
    assert "no job 99999: its jobs are 1 to" in audit.refusal("job", 99999)


def test_of_the_runs_lost_with_a_host_a_history_has_only_its_own(audit, past_lab):
    past_lab.faults = False
    past_lab.pending = [
        e.ConfigChanged(Config((Budget("a", 1),)), "admin"),
        e.HostJoined(HostSpec("h-1", 8, 16)),
        *[e.JobSubmitted(JobRequest(user="a", gpus=4))] * 2,
    ]
    steps = [past_lab.step(list)]
    past_lab.pending = [e.HostSilent("h-1")]
    audit.store([*steps, past_lab.step(list)])

    assert [each["job"] for each in audit.json("job", 2) if each["type"] == "lose_run"] == [2]
    assert "run 1 on h-1: h-1 was silent" in audit("job", 2)
