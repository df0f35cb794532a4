"""The store's side of snapshots and results. The tests play the client's part and the agent's."""

from base64 import b64encode

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from tenure.projections.sql import tables
from tenure.schemas.events import ConfigChanged, HostSilent
from tenure.schemas.files import Entry, FolderSnapshot, ResultsChange
from tenure.schemas.formats import PROTOCOL_HEADER
from tenure.schemas.http.people import Role
from tenure.schemas.system.file_trees import digest_of
from tenure.schemas.units import DAY, MIB
from tenure.services.api.server import expire
from tests.support.api import CONFIG, submission

AGENT = "agent/h-1/jobs/1"


def entries_of(files):
    return tuple(Entry(path, size=len(d), pieces=(digest_of(d),)) for path, d in files.items())


def encoded(pieces):
    return [b64encode(each).decode() for each in pieces]


async def store_snapshot(caller, files):
    """Returns its id, and the pieces that had to be sent."""
    listing = msgspec.to_builtins(FolderSnapshot(entries_of(files)))
    missing = (await caller.post("snapshots", listing))["missing"]
    sent = [data for data in files.values() if digest_of(data) in missing]
    await caller.post("snapshots/pieces", encoded(sent))
    return (await caller.post("snapshots", listing))["id"], sent


async def store_results(lab, files, run=1):
    await lab.admin.post(f"{AGENT}/results/pieces", encoded(files.values()), run=run)
    change = msgspec.to_builtins(ResultsChange(run, entries_of(files)))
    return await lab.admin.post(f"{AGENT}/results", change)


async def stored_pieces(lab):
    return sorted(row.data for row in await lab.database.read(select(tables.file_pieces.c.data)))


async def test_unchanged_files_are_stored_once_for_each_person(either_lab):
    lab = either_lab
    _, sent = await store_snapshot(lab.admin, {b"a": b"same", b"b": b"old"})
    assert sent == [b"same", b"old"]
    _, sent = await store_snapshot(lab.admin, {b"moved": b"same", b"b": b"new"})
    assert sent == [b"new"] and await stored_pieces(lab) == [b"new", b"old", b"same"]
    # Otherwise one could learn whether somebody else has a file.
    other = await lab.caller("other", Role.RESEARCHER, "vision")
    assert (await store_snapshot(other, {b"a": b"same"}))[1] == [b"same"]
    await other.submit()
    await other.refusal(404, "POST", "jobs/1/results/pieces", [digest_of(b"old")])
    await other.refusal(403, "POST", "snapshots/pieces", [], user="admin")


async def test_files_expire_but_not_while_a_job_needs_them(either_lab):
    lab = either_lab
    ended, _ = await store_snapshot(lab.admin, {b"a": b"shared", b"b": b"of the ended"})
    waiting, _ = await store_snapshot(lab.admin, {b"a": b"shared"})
    await lab.admin.submit(snapshot=True, snapshot_id=ended)
    await lab.admin.submit(snapshot=True, snapshot_id=waiting, hold=True)
    await store_results(lab, {b"results/r": b"result"})
    await lab.admin.finish(1)
    await lab.backend.lookup.history()

    await expire(lab.backend, lab.backend.follower.now() + 29 * DAY)
    assert await stored_pieces(lab) == [b"of the ended", b"result", b"shared"]
    await expire(lab.backend, lab.backend.follower.now() + 33 * DAY)
    assert await stored_pieces(lab) == [b"shared"]
    again = submission(snapshot=True, snapshot_id=ended)
    assert "keep_files" in await lab.admin.refusal(400, "POST", "jobs", again)


async def test_a_deleted_snapshot_s_files_go_unless_another_has_them(either_lab):
    lab = either_lab
    leaked, _ = await store_snapshot(lab.admin, {b"a": b"code", b"conf/.env": b"key"})
    clean, _ = await store_snapshot(lab.admin, {b"a": b"code", b"my.env": b"other"})
    await lab.admin.post("snapshots/pieces", encoded([b"of an unfinished upload"]))
    await lab.admin.submit(snapshot=True, snapshot_id=leaked, hold=True)
    for pattern in (".env", "conf", "./conf/.e*"):
        found = await lab.admin.get("snapshots/stored", file=pattern)
        assert found == [{"id": leaked, "files": 2, "size": 7, "jobs": [1]}]
    assert "need it: 1" in await lab.admin.refusal(409, "POST", "snapshots/delete", [clean, leaked])
    await lab.admin.post("jobs/1/cancel")

    other = await lab.caller("other", Role.RESEARCHER, "vision")
    await store_snapshot(other, {b"a": b"theirs"})
    await other.refusal(404, "POST", "snapshots/delete", [leaked])
    await other.refusal(403, "POST", "snapshots/delete", [leaked], user="admin")
    await other.refusal(403, "GET", "snapshots/stored", user="admin")

    assert (await lab.admin.post("snapshots/delete", [leaked]))["size"] == 26
    assert await stored_pieces(lab) == [b"code", b"other", b"theirs"]
    assert [each["id"] for each in await lab.admin.get("snapshots/stored")] == [clean]
    assert "--snapshot" in await lab.admin.refusal(400, "POST", "jobs/1/rerun", {})


async def test_a_full_quota_names_the_results_that_could_be_deleted(lab):
    small = replace(CONFIG, jobs=replace(CONFIG.jobs, max_storage_per_person_mib=1))
    await lab.backend.writer.send(ConfigChanged(small, "admin"))
    await lab.admin.submit()
    await store_results(lab, {b"results/r": bytes(MIB // 2)})
    await lab.admin.finish(1)
    more = encoded([bytes(MIB // 2 + 1)])
    refusal = await lab.admin.refusal(400, "POST", "snapshots/pieces", more)
    assert "max_storage_per_person" in refusal and "results are of 1" in refusal
    await lab.admin.ok("DELETE", "jobs/1/results")
    await lab.admin.post("snapshots/pieces", more)


async def test_a_run_waits_for_the_last_one_s_files_until_their_host_is_lost(lab):
    await lab.admin.post("agent/h-1/join", {"name": "h-1", "gpus": 8, "cpus": 4, "agent": "one"})
    await lab.admin.submit(labels=["host=h-1"], gpus=8)
    await lab.admin.post("jobs/1/requeue")
    await lab.admin.report("run_exited", job=1, run=1, ending="stopped", output_held_by="one")
    await lab.backend.follower.wait_for(lambda: lab.backend.cluster.jobs[1].runs == 2)
    assert (await lab.admin.get(f"{AGENT}/files"))["awaited"] == "h-1"
    assert (await lab.admin.get("jobs/1/results"))["awaited"] == "h-1"

    await store_results(lab, {b"results/r": b"first"})
    end = {"run": 1, "host": "h-1", "offset": 0, "data": "", "is_last": True}
    await lab.admin.post(f"{AGENT}/output", end)
    assert len((await lab.admin.get(f"{AGENT}/files"))["entries"]) == 2  # with its folder

    await lab.admin.post(f"{AGENT}/output", end | {"run": 2, "data": "aGk=", "is_last": False})
    await lab.backend.writer.send(HostSilent("h-1"))
    (results,) = (await lab.admin.get("jobs/1/results"))["jobs"]
    assert results["lost_on"] == ["h-1"] and len(results["entries"]) == 1
    await lab.admin.join()
    await lab.backend.follower.wait_for(lambda: lab.backend.cluster.jobs[1].runs == 3)
    assert (await lab.admin.get(f"{AGENT}/files"))["lost_on"] == ["h-1"]
    assert "gone on" in await lab.admin.refusal(409, "POST", f"{AGENT}/results", {"run": 2})


async def test_a_host_that_drains_is_told_to_send_results_before_it_reports_the_exit(lab):
    await lab.admin.submit()
    assert await lab.admin.get(f"{AGENT}/leaving") is False
    await lab.admin.post("hosts/h-1/drain")
    assert await lab.admin.get(f"{AGENT}/leaving") is True


async def test_a_path_that_leaves_the_folder_is_refused(lab):
    await lab.admin.submit()
    for path in (b"../x", b"/x", b"a/../../x", b"", b"a\0", b"a" * 256):
        entries = msgspec.to_builtins([Entry(path)])
        await lab.admin.refusal(400, "POST", "snapshots", {"entries": entries})
        await lab.admin.refusal(400, "POST", f"{AGENT}/results", {"run": 1, "added": entries})


async def test_no_job_runs_without_its_snapshot(lab):
    assert "snapshot_id" in await lab.admin.refusal(400, "POST", "jobs", submission(snapshot=True))
    await lab.admin.submit(snapshot=True, snapshot_id=(await store_snapshot(lab.admin, {}))[0])
    status, answer = await lab.admin.send(
        "GET", f"/v1/{AGENT}/launch", None, {PROTOCOL_HEADER: "1"}
    )
    assert status == 400 and "too old" in answer["error"]
