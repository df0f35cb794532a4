"""How a run failed on each host, and reading only the end of its output."""

import base64

from tenure.projections.sql.store import output_tail
from tenure.schemas.http.people import Role


async def upload(lab, data, host="h-1", job=1, run=1, offset=0, **fields):
    body = {"run": run, "host": host, "offset": offset, "data": base64.b64encode(data).decode()}
    await lab.admin.post(f"agent/{host}/jobs/{job}/output", body | fields)


def text_of(page):
    return b"".join(base64.b64decode(chunk["data"]) for chunk in page["chunks"])


async def test_the_first_to_fail_is_found_by_time_and_its_lines_are_private(either_lab):
    lab = either_lab
    await lab.admin.join("h-2")
    await lab.admin.join("h-3")
    await lab.admin.submit(gpus=24)
    assert await lab.admin.get("jobs/1/failure") is None
    await upload(lab, b"peer closed\n", "h-1", is_last=True, ended=2000)
    await upload(lab, b"x\n" * 50 + b"\x1b[31m10%\rNaN\x1b[0m\n", "h-2", is_last=True, ended=1000)
    await lab.admin.end_run(1, code=1, host="h-1")
    await lab.admin.end_run(1, code=7, host="h-2")
    await lab.admin.end_run(1, ending="stopped", code=143, host="h-3")
    await lab.admin.get("jobs/1", wait=30)

    for reader in (lab.admin, await lab.admin_of_new_api()):
        hosts = (await reader.get("jobs/1/failure"))["hosts"]
        assert [(h["host"], h["exit_code"], h["failed_first"], h["last_lines"]) for h in hosts] == [
            ("h-2", 7, True, ["x"] * 9 + ["NaN"]),
            ("h-1", 1, False, ["peer closed"]),
            ("h-3", 143, False, []),
        ]
    other = await lab.caller("bob", Role.RESEARCHER, "vision")
    assert [h["last_lines"] for h in (await other.get("jobs/1/failure"))["hosts"]] == [[]] * 3


async def test_an_array_shows_its_first_failed_task_and_a_retried_job_its_last_run(lab):
    await lab.admin.submit(array="4-5")
    await lab.admin.submit(retries=1)
    await lab.admin.end_run(1)
    await lab.admin.end_run(3, code=9)
    await lab.admin.end_run(2, code=3)
    await lab.admin.get("jobs/1", wait=30)
    for job, expected in ((1, ("1_5", 3)), (3, ("3", 9))):
        failure = await lab.admin.get(f"jobs/{job}/failure")
        assert (failure["job"], failure["hosts"][0]["exit_code"]) == expected
    assert await lab.admin.get("jobs/1_4/failure") is None


async def test_a_tail_crosses_uploads_and_runs_and_goes_on_from_its_cursor(either_lab, monkeypatch):
    lab = either_lab
    monkeypatch.setattr(output_tail, "FIRST_READ_BYTES", 2)
    await lab.admin.submit()
    await upload(lab, b"a\nb\n", is_last=True)
    await lab.admin.post("jobs/1/requeue")
    await lab.admin.end_run(1, ending="stopped")
    await lab.admin.post("jobs/1/release")  # Its answer comes after the exit has been decided.
    await upload(lab, b"c\n\nlo", run=2, times=[[0, 1000], [3, 2000]])
    await upload(lab, b"ng\nend", run=2, offset=5)
    lines = [b"a\n", b"b\n", b"c\n", b"\n", b"long\n", b"end"]
    for count in range(8):
        page = await lab.admin.get("jobs/1/output", tail=count)
        assert (text_of(page), page["gaps"]) == (b"".join(lines[max(0, 6 - count) :]), [])
    assert text_of(await lab.admin.get("jobs/1/output", tail=1, tail_run=1)) == b"b\n"
    timed = await lab.admin.get("jobs/1/output", tail=3, times="true")
    assert [chunk["time"] for chunk in timed["chunks"]] == [1, 2, None]

    await upload(lab, b"ed\n", run=2, offset=11)
    assert text_of(await lab.admin.get("jobs/1/output", tail=7, cursor=page["cursor"])) == b"ed\n"
    monkeypatch.setattr(output_tail, "MAX_TAIL_BYTES", 4)
    (gap,) = (await lab.admin.get("jobs/1/output", tail=2))["gaps"]
    assert gap["reason"] == output_tail.TAIL_TOO_LONG


async def test_no_host_of_a_hung_gang_failed_first(lab):
    await lab.admin.join("h-2")
    await lab.admin.submit(gpus=16)
    killed = {"job": 1, "run": 1, "ending": "exited", "exit_code": 137, "stalled": True}
    for host in ("h-1", "h-2"):
        await lab.admin.report("run_exited", host, **killed, detail="it hung")
    await lab.admin.get("jobs/1", wait=30)
    hosts = (await lab.admin.get("jobs/1/failure"))["hosts"]
    assert [(each["failed_first"], each["detail"]) for each in hosts] == [(False, "it hung")] * 2
