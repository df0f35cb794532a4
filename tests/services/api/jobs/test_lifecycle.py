"""A job's life through the API, while it is in the fold and once it is only in SQL."""

import asyncio
import base64

from tenure.projections.processors.journal import Processor
from tenure.schemas.decision_json import from_json
from tenure.schemas.http.protocol import STEP_HEADER
from tenure.schemas.units import DAY
from tenure.services.api.jobs.views import current_views
from tenure.services.api.monitoring import journal
from tenure.services.api.server import expire
from tenure.streams.journal import Head, is_barrier, read_step
from tenure.streams.topics import Topic
from tests.support.api import stop, submission
from tests.support.storage.records import read_all
from tests.support.waiting import until


def chunk(offset, data):
    return {"run": 1, "host": "h-1", "offset": offset, "data": base64.b64encode(data).decode()}


def text_of(page):
    return b"".join(base64.b64decode(each["data"]) for each in page["chunks"])


async def start_long_poll(lab, subject, call):
    """Start the call as a task, and return it once it waits in the API."""
    task = asyncio.create_task(call)
    await until(lambda: subject in lab.backend.notifier._listeners, "the long poll to begin")
    return task


async def test_a_job_from_submission_to_its_end(either_lab):
    admin = either_lab.admin
    job = await admin.submit(gpus=2, min_runtime=90.5, environment={"SEED": "7"}, name="first")
    assert (job["id"], job["state"], job["min_runtime"]) == (1, "running", 90.5)
    launch = await admin.get("agent/h-1/jobs/1/launch")
    assert (launch["user"], launch["environment"]) == ("admin", {"SEED": "7"})
    assert (launch["command"]["argv"], launch["command"]["folder"]) == (
        ["train", "--secret"],
        "/home/work",
    )
    (host,) = await admin.get("hosts")
    assert (host["state"], host["free_gpus"], host["jobs"]) == ("ready", 6, [1])
    held = {each["name"]: (each["share"], each["gpus_held"]) for each in await admin.get("budgets")}
    assert (held["language"], held["vision"]) == ((0.5, 2), (0.5, 0))

    waiting = await start_long_poll(either_lab, 1, admin.get("jobs/1", wait=30))
    await admin.end_run(1, code=3)
    job = await waiting
    (run,) = job["runs"]
    assert (job["state"], job["exit_code"]) == ("failed", 3)
    assert (run["outcome"], run["end"], run["hosts"]) == ("finished", job["ended"], {"h-1": [0, 1]})
    assert await admin.get("jobs") == []
    assert await admin.post("jobs/1/cancel") == job


async def test_a_batch_answers_each_in_order_and_may_be_repeated(lab):
    batch = [
        submission(key="a"),
        submission(gpus=-1),
        submission(budget="audio"),
        submission(key="b"),
        submission(key="a"),
        submission(key="b", gpus=2),
    ]
    for _ in range(2):
        results = await lab.admin.post("jobs/batch", batch)
        ids = [each["job"] and each["job"]["id"] for each in results]
        assert ids == [1, None, None, 2, 1, None]
        for number, word in ((1, "`gpus`"), (2, "'audio'"), (5, "job 2")):
            assert word in results[number]["error"]
    assert await lab.admin.post("jobs/batch", []) == []


async def test_callers_at_once_each_get_their_own_answer_from_either_api(lab):
    callers = [lab.admin, await lab.admin_of_new_api()]
    jobs = await asyncio.gather(*(callers[n % 2].submit(name=f"n{n}") for n in range(40)))
    assert [job["name"] for job in jobs] == [f"n{n}" for n in range(40)]
    assert sorted(job["id"] for job in jobs) == list(range(1, 41))


async def test_an_api_that_trails_the_journal_catches_up_before_it_denies_a_job(lab, open_log):
    lab.log = await open_log()  # As in another process: commits do not wake its followers.
    trailing = await lab.admin_of_new_api()
    await lab.admin.submit()
    assert (await trailing.get("jobs/1"))["id"] == 1
    await lab.admin.post("jobs/1/cancel")
    seen = {STEP_HEADER: lab.admin.headers[STEP_HEADER]}
    assert (await trailing.send("GET", "/v1/jobs/1", headers=seen))[1]["runs"][0]["notice"]


async def test_a_job_that_left_the_fold_looks_the_same_and_keeps_its_key(either_lab, forgetful):
    lab, admin = either_lab, either_lab.admin
    await stop(lab.processing)
    for id, budget in enumerate(["language/eval", "vision", "language/pretrain", "vision"], 1):
        await admin.submit(key=f"key{id}", budget=budget, user=f"user{id % 2}", time_limit=600)
    await admin.submit(budget="language/eval")
    views = [await admin.finish(id) for id in range(1, 5)]
    assert list(lab.backend.cluster.jobs) == [4, 5]

    asked_early = asyncio.create_task(admin.get("jobs/1"))
    lab.start(Processor(lab.log, lab.database))
    assert await asked_early == views[0]
    assert [await admin.get(f"jobs/{id}") for id in range(1, 5)] == views
    assert "succeeded" in (await admin.get("jobs/1/why"))["reason"]

    async def ids(**query):
        return [job["id"] for job in await admin.get("jobs", all="true", **query)]

    assert await ids() == [1, 2, 3, 4, 5]
    assert [await ids(after=after, limit=2) for after in (0, 2, 4)] == [[1, 2], [3, 4], [5]]
    assert (await ids(budget="language"), await ids(budget="LANGUAGE")) == ([1, 3, 5], [])
    assert (await ids(user="user0"), await ids(user="\0")) == ([2, 4], [])

    again = submission(key="key1", budget="language/eval", user="user1", time_limit=600)
    assert await admin.post("jobs", again | {"environment": {"SHELL": "another"}}) == views[0]
    assert "job 1" in await admin.refusal(409, "POST", "jobs", again | {"gpus": 2})
    assert (await admin.post("jobs", again | {"user": "user0"}))["id"] == 6


async def test_a_job_shows_every_run(either_lab, forgetful):
    admin = either_lab.admin
    await admin.submit()
    for run in (1, 2, 3):
        await admin.end_run(1, run, "vanished", None)
        await until(lambda run=run: either_lab.backend.cluster.jobs[1].runs > run)
    runs = (await admin.get("jobs/1"))["runs"]
    assert [run["run"] for run in runs] == [1, 2, 3, 4]
    assert [run["outcome"] for run in runs] == ["lost", "lost", "lost", None]


async def test_a_waiting_job_says_why_and_a_dry_run_changes_nothing(lab):
    await lab.admin.submit(gpus=8)
    waiting = await lab.admin.submit(gpus=8)
    explainer, job = current_views(lab.backend).explainer, lab.backend.cluster.jobs[2]
    assert (waiting["state"], waiting["reason"][:12]) == ("queued", explainer.brief(job)[:12])
    assert (await lab.admin.get("jobs/2/why"))["reason"]
    assert (await lab.admin.post("jobs/dry-run", submission(gpus=8)))["reason"]
    assert "12 GPUs" in await lab.admin.refusal(400, "POST", "jobs/dry-run", submission(gpus=12))
    assert lab.backend.cluster.last_job == 2
    assert (await lab.admin.post("jobs/2/cancel"))["state"] == "cancelled"


async def test_an_agents_long_poll_ends_only_for_a_change_to_its_host(lab):
    await lab.admin.submit(gpus=8)
    step = (await lab.admin.join("h-2"))["step"]
    first, second = [
        await start_long_poll(
            lab, host, lab.admin.get(f"agent/{host}/assignment", after=step, wait=30)
        )
        for host in ("h-1", "h-2")
    ]
    await lab.admin.submit(gpus=8)
    assert [run["job"] for run in (await second)["runs"]] == [2]
    assert not first.done()
    await lab.admin.post("jobs/1/cancel")
    assert [(run["job"], run["order"]) for run in (await first)["runs"]] == [(1, "stop")]

    # A change between two polls is not lost, and no answer is older than `after`.
    assert (await lab.admin.get("agent/h-2/assignment", after=step, wait=30))["runs"]
    assert "step 999" in await lab.admin.refusal(503, "GET", "agent/h-1/assignment", after=999)


async def test_a_drained_host_says_when_it_will_be_empty(lab):
    job = await lab.admin.submit(min_runtime=600, grace=20)
    host = await lab.admin.post("hosts/h-1/drain", reason="a fan is loud")
    assert (host["state"], "a fan is loud" in host["reason"]) == ("draining", True)
    assert round(host["empty_by"] - job["runs"][0]["start"]) == 620
    assert (await lab.admin.post("hosts/h-1/undrain"))["state"] == "ready"
    assert "h-9" in await lab.admin.refusal(404, "POST", "hosts/h-9/drain")


async def test_output_is_followed_to_its_end_also_from_another_api(either_lab, monkeypatch):
    lab, admin = either_lab, either_lab.admin
    other = await lab.admin_of_new_api()
    await admin.submit()
    cursor = ""
    for writer, offset, data in ((admin, 0, b"one\0\xff"), (other, 5, b"two")):
        reading = await start_long_poll(lab, 1, admin.get("jobs/1/output", cursor=cursor, wait=30))
        await writer.post("agent/h-1/jobs/1/output", chunk(offset, data))
        page = await reading
        assert (text_of(page), page["complete"]) == (data, False)
        cursor = page["cursor"]

    reading = await start_long_poll(lab, 1, admin.get("jobs/1/output", cursor=cursor, wait=30))
    await admin.end_run(1)
    assert await reading == {"chunks": [], "cursor": cursor, "complete": True, "gaps": []}
    monkeypatch.setattr(lab.backend.follower, "now", lambda: lab.backend.cluster.time + 31 * DAY)
    assert "is gone" in await admin.refusal(404, "GET", "jobs/1/output")


async def test_the_store_expires_only_what_no_live_job_needs(either_lab):
    admin, backend = either_lab.admin, either_lab.backend
    for id in (1, 2):
        await admin.submit(environment={"JOB": str(id)})
        await admin.post(f"agent/h-1/jobs/{id}/output", chunk(0, b"text"))
    await admin.finish(1)
    await backend.lookup.history()
    digests = [job.request.command.environment for job in backend.cluster.jobs.values()]

    async def kept_after(days):
        await expire(backend, backend.follower.now() + int(days * DAY))
        environments = [await backend.environments.find(each) is not None for each in digests]
        return environments, [bool((await backend.output.page(id, 0))[0]) for id in (1, 2)]

    assert await kept_after(6.9) == ([True, True], [True, True])
    assert await kept_after(7.1) == ([False, True], [True, True])
    assert await kept_after(31) == ([False, True], [False, True])


async def test_decisions_and_the_journal_come_in_pages_that_add_up(either_lab, monkeypatch):
    lab, admin = either_lab, either_lab.admin
    monkeypatch.setattr(journal, "PAGE_DECISIONS", 3)
    monkeypatch.setattr(journal, "PAGE_JOURNAL_BYTES", 300)
    await admin.post("jobs/batch", [submission(time_limit=1.5e6)] * 4)
    await admin.finish(2)

    stored = [each for each in await read_all(lab.log, Topic.JOURNAL) if not is_barrier(each)]
    published, head = [], Head()
    for record in stored:
        published += read_step(record, head).published()
        head = head.after(record)

    decisions, page = [], {"cursor": ""}
    while (page := await admin.get("decisions", cursor=page["cursor"]))["decisions"]:
        decisions += page["decisions"]
    assert list(map(from_json, decisions)) == published

    values, steps = [], {"next": 0}
    while (steps := await admin.get("journal", start=steps["next"]))["records"]:
        values += [base64.b64decode(record["value"]) for record in steps["records"]]
    assert values == [record.value for record in stored]

    poll = await start_long_poll(
        lab, 3, admin.get("decisions", job=3, cursor=page["cursor"], wait=30)
    )
    await admin.post("jobs/1/cancel")
    await admin.post("jobs/3/cancel")
    assert [(each["type"], each["job"]) for each in (await poll)["decisions"]] == [("stop", 3)]
