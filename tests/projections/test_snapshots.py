import asyncio
import os
import resource
import sqlite3
import stat
from contextlib import aclosing, closing

import msgspec
import pytest
from msgspec.structs import replace

from tenure.projections import snapshots
from tenure.projections.processors.journal import Processor
from tenure.projections.replica import Replica
from tenure.projections.state.snapshot_state import snapshot_state_of
from tenure.schemas.formats import Format
from tenure.services.api.replica.follower import Follower
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.journal import BrokenJournal
from tenure.streams.topics import Topic
from tests.support.policy.random_lab import random_steps
from tests.support.storage.journals import commit_steps, rechained
from tests.support.storage.records import read_all
from tests.support.waiting import until

STEPS = 240


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(snapshots, "LEAST_JOURNAL_BYTES", 2000)


@pytest.fixture
async def log(tmp_path):
    log = await EmbeddedLog.open(tmp_path / "log.db")
    await commit_steps(log, rechained(replace(s, log=log.id) for s in random_steps(1, STEPS)))
    yield log
    await log.close()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "snapshots"


async def follow_to_the_end(log, folder, after_each=lambda: None):
    replica = await Replica.restore(log, folder)
    async with aclosing(replica.follow(log)) as steps:
        while replica.head.step < STEPS:
            await anext(steps)
            await replica.keep_snapshot()
            after_each()
    return replica


def state(replica):
    image = msgspec.json.encode(snapshot_state_of(replica.cluster))
    return image, replica.head, replica.offset, replica.inputs, replica.assignments.by_host


async def restarts_from(log, folder):
    """The step that a restart begins at, once it is shown to end as a replay does."""
    replica, replay = await Replica.restore(log, folder), Replica(log.id)
    step = replica.head.step
    await replica.catch_up(log)
    await replay.catch_up(log)
    assert state(replica) == state(replay)
    return step


def steps_in(folder):
    return sorted(int(path.stem) for path in folder.glob("*.snapshot"))


def change_the_log(folder, statement):
    with closing(sqlite3.connect(folder.parent / "log.db")) as db, db:
        db.execute(statement)


async def test_a_restart_begins_at_the_newest_of_a_few_private_files(log, folder):
    await follow_to_the_end(log, folder)
    assert len(list(folder.iterdir())) == snapshots.SNAPSHOTS_KEPT
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert await restarts_from(log, folder) == steps_in(folder)[-1]
    assert (await Replica.restore(log, folder)).inputs


async def test_one_is_left_for_a_processor_that_lags(log, folder, monkeypatch):
    monkeypatch.setattr(snapshots, "STEPS_PER_ERA", STEPS // 3)
    await follow_to_the_end(log, folder)
    *_, older, _ = kept = steps_in(folder)
    assert len(kept) <= snapshots.SNAPSHOTS_KEPT + snapshots.ERAS_KEPT - 1
    assert (await Replica.restore(log, folder, up_to=older - 1)).head.step > 0


async def test_the_journal_between_two_is_in_proportion_to_the_state(log, folder):
    sizes = {}

    def note_sizes():
        sizes.update((int(path.stem), path.stat().st_size) for path in folder.glob("*.snapshot"))

    await follow_to_the_end(log, folder, note_sizes)
    journal = [len(record.value) for record in await read_all(log, Topic.JOURNAL)]
    steps = sorted(sizes)
    assert len(steps) > 3
    for step, following in zip(steps, [*steps[1:], STEPS + 1], strict=True):
        owed = max(2000, sizes[step] // snapshots.SNAPSHOT_BYTES_PER_JOURNAL_BYTE)
        assert sum(journal[step + 1 : following]) < owed
        assert following > STEPS or sum(journal[step + 1 : following + 1]) > 0.95 * owed


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b'"last_job":', b'"last_job":1'),
    ],
    ids=["empty", "cut", "altered"],
)
async def test_a_damaged_one_is_dropped_for_the_one_before(log, folder, caplog, damage):
    await follow_to_the_end(log, folder)
    older, newest = sorted(folder.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    assert await restarts_from(log, folder) == int(older.stem)
    assert f"dropped the snapshot {newest}: it is damaged" in caplog.text
    assert not newest.exists()


async def test_those_past_a_step_are_passed_over_and_kept(log, folder):
    await follow_to_the_end(log, folder)
    older, newest = steps_in(folder)
    for up_to, found in ((newest, newest), (newest - 1, older), (older - 1, 0)):
        assert (await Replica.restore(log, folder, up_to)).head.step == found
    assert steps_in(folder) == [older, newest]


async def test_a_processor_with_a_folder_to_itself_restarts_from_a_snapshot(
    log, folder, open_database, tmp_path
):
    database = await open_database(str(tmp_path / "tenure.db"))
    await Processor(log, database, folder).handle_once([])
    change_the_log(folder, "UPDATE records SET value = x'00' WHERE offset = 2")
    await Processor(log, database, folder).handle_once([])
    with pytest.raises(BrokenJournal):  # So that one did not read the journal's beginning.
        await Processor(log, database).handle_once([])


async def test_an_api_with_a_folder_to_itself_keeps_snapshots(log, folder):
    follower = Follower(log, await Replica.restore(log, folder))
    following = asyncio.create_task(follower.follow())
    await until(lambda: follower.step == STEPS)
    following.cancel()
    assert await restarts_from(log, folder) > STEPS // 2


async def test_those_of_a_newer_version_are_dropped(log, folder, monkeypatch):
    monkeypatch.setattr(snapshots, "_layout_line", snapshots._layout_line.__wrapped__)
    with monkeypatch.context() as newer:
        newer.setattr(Format.SNAPSHOT, "version", Format.SNAPSHOT.version + 1)
        await follow_to_the_end(log, folder)
        assert await restarts_from(log, folder) > 0
    assert await restarts_from(log, folder) == 0


async def test_a_new_field_outdates_them(log, folder, caplog, monkeypatch):
    await follow_to_the_end(log, folder)
    fields = [("added", int, 0)]
    later = msgspec.defstruct("Snapshot", fields, bases=(snapshots.Snapshot,), frozen=True)
    monkeypatch.setattr(snapshots, "Snapshot", later)
    monkeypatch.setattr(snapshots, "_layout_line", snapshots._layout_line.__wrapped__)
    assert await restarts_from(log, folder) == 0
    assert caplog.text.count("another version of Tenure wrote it") == snapshots.SNAPSHOTS_KEPT


async def test_one_that_is_ahead_of_the_log_is_dropped(log, folder, caplog):
    await follow_to_the_end(log, folder)
    older, newest = steps_in(folder)
    change_the_log(folder, f"DELETE FROM records WHERE offset >= {newest}")
    assert await restarts_from(log, folder) == older
    assert f"the journal does not hold its step {newest}" in caplog.text


async def test_one_from_a_history_that_went_otherwise_is_dropped(log, folder):
    await follow_to_the_end(log, folder)
    change_the_log(folder, "DELETE FROM records")
    await commit_steps(log, random_steps(2, STEPS))
    assert await restarts_from(log, folder) == 0
    assert steps_in(folder) == []


async def test_one_from_a_copy_of_the_journal_is_dropped(log, folder, caplog):
    """Its input offsets are the other log's, and would skip this one's events."""
    await follow_to_the_end(log, folder)
    log.id = "another"
    assert await restarts_from(log, folder) == 0
    assert "it belongs to another log" in caplog.text


async def test_a_write_that_runs_out_of_room_leaves_nothing(log, folder, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    replica = await Replica.restore(log, folder)
    await replica.catch_up(log)
    with caplog.at_level("WARNING"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            await replica.keep_snapshot()
            await replica.keep_snapshot()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caplog.text.count("cannot write a snapshot") == 1
    assert list(folder.iterdir()) == []


async def test_a_folder_that_cannot_be_made_is_harmless(log, folder):
    folder.write_text("a file")
    await follow_to_the_end(log, folder)
    assert await restarts_from(log, folder) == 0


async def test_replicas_share_a_folder(log, folder, caplog):
    async def restart_again_and_again():
        while not followers.done():
            await Replica.restore(log, folder)
            await asyncio.sleep(0)  # With no snapshot yet, the restore waits for nothing.

    followers = asyncio.gather(*(follow_to_the_end(log, folder) for _ in range(3)))
    await asyncio.gather(followers, restart_again_and_again())
    assert await restarts_from(log, folder) == steps_in(folder)[-1]
    assert caplog.text == ""


async def test_what_a_killed_writer_left_is_cleared_in_time(log, folder):
    folder.mkdir()
    old, fresh = folder / ".1.snapshot.old.partial", folder / ".2.snapshot.new.partial"
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    await follow_to_the_end(log, folder)
    assert (old.exists(), fresh.exists()) == (False, True)


@pytest.mark.parametrize("function", ["snapshot_state_of", "cluster_from"])
async def test_a_bug_in_making_or_using_one_stops_nothing(log, folder, monkeypatch, function):
    monkeypatch.setattr(f"tenure.projections.replica.{function}", lambda _: 1 / 0)
    await follow_to_the_end(log, folder)
    assert await restarts_from(log, folder) == 0
