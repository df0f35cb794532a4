"""The trial with a GPU runs as the agent starts, when the runs that it adopts may hold the GPUs."""

from tenure.schemas.hosts import HostSpec
from tenure.services.agent.agent import busy_gpus
from tenure.services.agent.discovery.machine import LocalMachine
from tenure.services.agent.runs.suspend_trial import GPUS_IN_USE, Trial
from tests.support.agent.fake_driver import FakeDriver


async def test_gpus_are_tried_only_while_free_and_a_pass_then_stands(tmp_path, monkeypatch):
    gpus, attempts = FakeDriver(monkeypatch).gpus, []

    async def suspend(*arguments):
        attempts.append(arguments)
        return ""

    monkeypatch.setattr(Trial, "_suspend", suspend)
    trial = Trial(tmp_path / "trial", None, None, LocalMachine(), None, busy_gpus)
    spec, job = HostSpec("h", len(gpus), 8), {7: (0, 70 * 2**30)}
    for tenants, fault, tries in ((job, GPUS_IN_USE, 0), ({}, "", 1), (job, "", 1)):
        gpus[-1].tenants = tenants
        assert await trial._try_gpus("criu", "traits", spec) == fault
        assert len(attempts) == tries
