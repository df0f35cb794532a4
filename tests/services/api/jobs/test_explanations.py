"""The policy's explanations reach the caller unchanged, and delay no other request."""

import asyncio

import pytest

from tenure.schemas.jobs import Why
from tenure.services.api.jobs import listing
from tenure.services.policy.explain.explainer import Explainer
from tests.support.api import submission

ANSWER = {"reason": "it waits", "start_by": 1.5, "place_in_line": 3, "sooner": ["4 GPUs", "15m"]}


@pytest.fixture
async def full_lab(lab):
    await lab.admin.submit(gpus=8)
    return lab


async def test_every_part_of_an_answer_reaches_the_caller(full_lab, monkeypatch):
    monkeypatch.setattr(Explainer, "brief", lambda _, job: f"job {job.id} in brief")
    for question in ("why", "what_if"):
        monkeypatch.setattr(Explainer, question, lambda *_: Why(**ANSWER))
    admin, body = full_lab.admin, submission(gpus=8)
    assert await admin.post("jobs/dry-run", body) == ANSWER
    assert (await admin.post("jobs", body))["reason"] == "job 2 in brief"
    assert (await admin.post("jobs/batch", [body]))[0]["job"]["reason"] == "job 3 in brief"
    listed = [job["reason"] for job in await admin.get("jobs", after=1)]
    assert listed == ["job 2 in brief", "job 3 in brief"]
    assert await admin.get("jobs/2/why") == ANSWER


async def test_a_dry_run_is_refused_as_the_submission_would_be(full_lab):
    admin = full_lab.admin
    await admin.submit(key="used")
    for status, fields in (
        (400, {"gpus": 12}),
        (400, {"budget": "language"}),
        (400, {"min_runtime": 1e6}),
        (409, {"key": "used", "gpus": 2}),
    ):
        predicted = await admin.refusal(status, "POST", "jobs/dry-run", submission(**fields))
        assert predicted == await admin.refusal(status, "POST", "jobs", submission(**fields))
    assert "job 2 already" in (await admin.post("jobs/dry-run", submission(key="used")))["reason"]


async def test_the_api_works_on_in_the_middle_of_a_long_list(full_lab, monkeypatch):
    admin, backend = full_lab.admin, full_lab.backend
    await admin.post("jobs/batch", [submission(gpus=8)] * 3)
    monkeypatch.setattr(listing, "SLICE_SECONDS", 0)
    explainers = {}

    def brief(explainer, job):
        explainers.setdefault(job.id, explainer)
        return ""

    monkeypatch.setattr(Explainer, "brief", brief)
    jobs = backend.cluster.jobs

    def job_2_until_the_drain_is_answered():
        for _ in range(100_000):
            if not draining.done():
                yield jobs[2]
        yield jobs[3]

    draining = asyncio.create_task(admin.post("hosts/h-1/drain"))
    await listing.summaries(backend, job_2_until_the_drain_is_answered())
    assert draining.result()["state"] == "draining"
    assert explainers[2] is not explainers[3]  # One that outlived a step would be out of date.
