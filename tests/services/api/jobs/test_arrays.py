"""An array's id selects all its tasks, and `1_3` one, in the fold and in SQL."""

import asyncio
import base64

from tenure.services.api.jobs import output
from tenure.services.api.replica import write_path
from tests.support.api import submission


async def write(lab, job, text):
    chunk = {"run": 1, "host": "h-1", "offset": 0, "data": base64.b64encode(text.encode()).decode()}
    await lab.admin.post(f"agent/h-1/jobs/{job}/output", chunk)


async def read(lab, job, **query):
    found, page = [], {"cursor": "", "chunks": [None], "complete": False}
    while page["chunks"] and not page["complete"]:
        page = await lab.admin.get(f"jobs/{job}/output", cursor=page["cursor"], **query)
        found += [(c["task"], base64.b64decode(c["data"]).decode()) for c in page["chunks"]]
    return found


async def ids(lab, **query):
    return [job["id"] for job in await lab.admin.get("jobs", **query)]


async def test_a_task_is_named_by_its_index(lab):
    array = await lab.admin.submit(array="7,10-20:5%1")
    assert (array["id"], array["indices"], array["array_index"]) == (1, "7,10,15,20", None)
    assert (array["state"], array["tasks"]["queued"]) == ("running", 3)
    tasks = [await lab.admin.get(f"jobs/1_{index}") for index in (7, 10, 15, 20)]
    assert [(task["id"], task["tasks"]) for task in tasks] == [(n, None) for n in (1, 2, 3, 4)]
    assert "It has 7,10-20:5" in await lab.admin.refusal(404, "GET", "jobs/1_11")
    assert "not an array" in await lab.admin.refusal(404, "GET", "jobs/2_10")


async def test_one_request_waits_for_every_task(lab):
    await lab.admin.submit(array="0-2")
    waiting = asyncio.create_task(lab.admin.get("jobs/1", wait=30))
    await lab.admin.finish(3)
    await lab.admin.end_run(1)
    assert (await lab.admin.get("jobs/1_0", wait=30))["state"] == "succeeded"
    assert not waiting.done()
    await lab.admin.end_run(2, code=7)
    array = await waiting
    assert (array["state"], array["exit_code"], array["tasks"]["succeeded"]) == ("failed", 7, 2)


async def test_no_task_starts_while_its_array_is_cancelled_or_held(lab, monkeypatch):
    monkeypatch.setattr(write_path, "EVENTS_AT_ONCE", 1)  # so that a cycle follows each event
    await lab.admin.submit(gpus=8)
    await lab.admin.submit(array="0-5%2", gpus=0, cpus=1, after_any=[1])
    await lab.admin.post("jobs/2/hold")
    await lab.admin.finish(1)
    assert [job["held"] for job in await lab.admin.get("jobs")] == [True] * 6
    assert (await lab.admin.post("jobs/2/cancel"))["tasks"]["cancelled"] == 6

    array = await lab.admin.submit(array="0-5%2", gpus=8)
    assert (await lab.admin.post(f"jobs/{array['id']}/cancel"))["tasks"]["cancelled"] == 5
    assert sum(job["run"] for job in await lab.admin.get("jobs", all="true", after=1)) == 1


async def test_a_listing_folds_the_tasks_that_wait_also_across_pages(lab):
    await lab.admin.submit(array="0-9%1")
    await lab.admin.submit(hold=True)
    await lab.admin.post("jobs/1_5/hold")
    rows = await lab.admin.get("jobs", fold="true")
    assert [(row["id"], row["indices"]) for row in rows] == [
        *((1, None), (2, "1-4,6-9"), (6, None), (11, None))
    ]
    assert await ids(lab, fold="true", after=2) == [6, 11]


async def test_output_comes_task_by_task(lab, monkeypatch):
    monkeypatch.setattr(output, "TASKS_PER_LOOKUP", 2)
    await lab.admin.submit(array="0-6")
    for job in (7, 2, 1):
        await write(lab, job, f"from {job}")
    everything = [(0, "from 1"), (1, "from 2"), (6, "from 7")]
    assert await read(lab, 1) == everything
    assert await read(lab, "1_0") == [(None, "from 1")]
    assert await read(lab, 1, wait=0.01) == everything[:1]
    for job in range(1, 8):
        await lab.admin.end_run(job)
    assert await read(lab, 1, wait=30) == everything


async def test_it_all_works_for_an_array_that_the_fold_has_forgotten(forgetful, either_lab):
    lab, asked = either_lab, {"array": "4-6", "key": "sweep", "name": "lr-1"}
    await lab.admin.submit(**asked)
    await write(lab, 2, "kept")
    for job in (1, 2, 3):
        await lab.admin.end_run(job, code=int(job == 3))
    await lab.admin.finish((await lab.admin.submit())["id"])
    assert list(lab.backend.cluster.jobs) == [4]

    again = await lab.admin.submit(**asked)
    assert (again["id"], again["state"], again["tasks"]["succeeded"]) == (1, "failed", 2)
    await lab.admin.refusal(409, "POST", "jobs", submission(**asked | {"array": "4-7"}))
    assert (await lab.admin.post("jobs/1/cancel"))["state"] == "failed"
    assert (await lab.admin.get("jobs/1_5"))["runs"][0]["outcome"] == "finished"
    assert await read(lab, 1) == [(5, "kept")]
    assert await ids(lab, array=1, states="succeeded", name="lr-*", limit=1, after=1) == [2]
    assert await ids(lab, all="true", host="h-1", pool="default") == [1, 2, 3, 4]
    assert await ids(lab, all="true", host="H-1") == await ids(lab, since=4e9) == []
    listed = await lab.admin.get("jobs", since=1)
    assert all(job["started"] <= job["ended"] and job["last_hosts"] == ["h-1"] for job in listed)

    met = {"after_ok": ["1_4", 2], "after_not_ok": [1], "after_any": [3], "key": "next"}
    assert [(await lab.admin.submit(**met))["id"] for _ in range(2)] == [5, 5]
    assert (await lab.admin.get("jobs/5"))["state"] == "running"
    assert "did not" in await lab.admin.refusal(400, "POST", "jobs", submission(after_ok=[1]))


async def test_no_route_reads_a_task_as_another_job(lab):
    await lab.admin.submit(array="0-1", hold=True)
    await lab.admin.submit(array="0-9")
    assert "job 1_1 is not running" in await lab.admin.refusal(409, "POST", "relay/jobs/1_1/enter")
    assert "job 1_1 is not a shell" in await lab.admin.refusal(404, "GET", "jobs/1_1/workspace")
    await lab.admin.post("jobs/1_1/cancel")
    assert {each["job"] for each in (await lab.admin.get("decisions?job=1_1"))["decisions"]} == {2}


async def test_a_job_says_what_keeps_it_out_of_the_queue(lab):
    await lab.admin.submit(array="0-1%1")
    await lab.admin.submit(array="0-1%1", after_any=[1])
    waits = [job["waits_for"] for job in await lab.admin.get("jobs")]
    assert waits == [None, "array_limit", "jobs", "jobs"]
    assert (await lab.admin.post("jobs/3_0/cancel"))["waits_for"] is None
