"""Usage and idleness, with real services. The agent runs in this process, to have fake GPUs."""

import asyncio
import json
import os
from functools import partial

import pytest
from msgspec.structs import replace

from tenure import AsyncClient
from tenure.schemas.config.cluster import Policy
from tenure.schemas.config.health import Usage
from tenure.schemas.events import ConfigChanged
from tenure.schemas.hosts import HostSpec
from tenure.services.agent.agent import run_agents
from tenure.services.agent.usage import sampler
from tests.support.agent.machines import GIB, TRAINING, UNUSED, FakeProbe
from tests.support.agent.rig import kill_processes_in
from tests.support.api import CONFIG, running_lab, stop
from tests.support.live import LiveCluster
from tests.support.waiting import until

SETTINGS = replace(CONFIG, policy=Policy(debug_lane=False), usage=Usage(40, idle_after=200))


@pytest.fixture(params=["api", "log"])
async def lab(request, tmp_path, open_log, open_database, monkeypatch):
    gpus, joined = FakeProbe(3), asyncio.Event()
    monkeypatch.setattr(sampler, "probe_for", lambda means: gpus)
    async with running_lab(await open_log(), await open_database(tmp_path / "tenure.db")) as lab:
        await lab.backend.writer.send(ConfigChanged(SETTINGS, "admin"))
        agent = asyncio.create_task(
            run_agents(
                [HostSpec("h-1", 3, 4)],
                url=lab.url,
                token=lab.admin.secret,
                folder=tmp_path / "state",
                log=lab.log if request.param == "log" else None,
                joined=joined,
            )
        )
        shell = LiveCluster(
            tmp_path / "work", env={"TENURE_URL": lab.url, "TENURE_TOKEN": lab.admin.secret}
        )
        lab.gpus, lab.work, lab.tenure = gpus.gpus, shell.folder, partial(output_of, shell)
        try:
            await until(joined.is_set, "the host to join")
            async with AsyncClient(lab.url, lab.admin.secret) as lab.client:
                yield lab
        finally:
            await stop(agent)
            kill_processes_in(tmp_path)


async def output_of(shell, *arguments):
    return (await asyncio.to_thread(shell.tenure, *arguments)).stdout


async def start(lab, budget="vision", min_runtime=0):
    """The job, and the GPU that it is given."""
    terms = {"folder": lab.work, "environment": {"PATH": os.environ["PATH"]}, "budget": budget}
    terms |= {"gpus": 1, "min_runtime": min_runtime, "requeue": False}
    job = await lab.client.submit(["sleep", "1000"], **terms)

    async def placed():
        return (await job.status()).runs

    (run,) = await until(placed, f"job {job.id} to start")
    return job.id, run.hosts["h-1"][0]


async def until_shown(ask, words):
    async def is_shown():
        return words in str(await ask())

    await until(is_shown, repr(words))


async def test_a_busy_gpu_is_avoided_and_an_idle_run_is_flagged_and_goes_first(lab):
    lab.gpus[0] = TRAINING
    await until_shown(lab.client.hosts, "GPU 0 is busy outside any run")
    # The idle run is the older and the budgeted one, so nothing but idleness makes it go first.
    idle, idle_gpu = await start(lab, min_runtime=0.1)
    worker, gpu = await start(lab, "language/eval")
    lab.gpus[gpu] = TRAINING
    assert {idle_gpu, gpu} == {1, 2}

    await until_shown(partial(lab.client.why, idle), "first to be preempted")
    await until_shown(partial(lab.admin.get, "decisions", job=idle), "demote")
    await until_shown(partial(lab.client.usage, job=worker), f"memory_bytes={40 * GIB}")
    await until_shown(partial(lab.client.why, worker), "past its minimum runtime")
    for command in (("jobs",), ("job", idle), ("why", idle)):
        assert (await lab.tenure(*command)).count("left its GPUs idle") == 1, command

    _, taken = await start(lab, "language/pretrain", min_runtime=3600)
    assert taken == idle_gpu
    assert (await lab.client.job(idle)).runs[0].outcome == "preempted"
    assert (await lab.client.job(worker)).runs[0].notice is None

    (used,) = json.loads(await lab.tenure("usage", "--job", idle, "--json"))
    assert (used["mean_load"], used["idle_part"]) == (0, 1)
    assert used["gpu_seconds"] >= used["measured_gpu_seconds"] > 0 < used["peak_memory_bytes"]
    table = await lab.tenure("usage")
    assert ["budget", "vision", "<0.01", "0%", "100%"] in [r.split()[:5] for r in table.split("\n")]

    lab.gpus[0] = UNUSED
    await until_shown(lab.client.hosts, "free_gpus=1")
    assert (await start(lab))[1] == 0
