"""The largest requests that the reference allows are taken, and are stored only once."""

import msgspec
from sqlalchemy import func, select

from tenure.projections.sql import tables
from tenure.projections.sql.history import JobFilter
from tenure.projections.state.snapshot_state import SnapshotState, cluster_from, snapshot_state_of
from tenure.schemas.limits import MAX_ARRAY_TASKS, MAX_GPUS_PER_HOST
from tests.support.api import submission


async def test_the_largest_array_may_list_each_of_its_indices(lab):
    indices = ",".join(str(7 * each) for each in range(MAX_ARRAY_TASKS))
    body = submission(budget="vision", array=indices, command=["x" * 130_000], hold=True)
    await lab.admin.post("jobs", body)
    last = await lab.admin.get(f"jobs/1_{7 * (MAX_ARRAY_TASKS - 1)}")
    assert last["id"] == MAX_ARRAY_TASKS


async def test_a_host_with_the_most_gpus_may_have_links_between_them_all(lab):
    links = [[18_000] * MAX_GPUS_PER_HOST] * MAX_GPUS_PER_HOST
    host = {"name": "big", "gpus": MAX_GPUS_PER_HOST, "cpus": 4096, "links": links}
    await lab.admin.post("agent/big/join", host)
    assert lab.backend.cluster.hosts["big"].spec.gpus == MAX_GPUS_PER_HOST


async def test_an_arrays_command_is_stored_once_and_every_task_still_has_it(either_lab, forgetful):
    lab, command = either_lab, ["x" * 100_000]
    await lab.admin.submit(budget="vision", array="0-99", command=command, hold=True)
    await lab.admin.post("jobs/1_50/change", {"priority": 5})

    snapshot = msgspec.json.encode(snapshot_state_of(lab.backend.cluster))
    assert len(snapshot) < 300_000
    restored = cluster_from(msgspec.json.decode(snapshot, type=SnapshotState))
    assert restored.jobs == lab.backend.cluster.jobs

    await lab.admin.post("jobs/1/cancel")
    history = await lab.backend.lookup.history()
    for id, job in restored.jobs.items():
        (stored,) = await history.ended_jobs(range(id, id + 1), JobFilter())
        assert stored.request == job.request
    ((stored,),) = await lab.database.read(select(func.sum(func.length(tables.jobs.c.request))))
    assert stored < 300_000
