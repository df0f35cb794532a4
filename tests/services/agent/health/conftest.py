import pytest

from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.health_rig import HealthRig
from tests.support.agent.rig import kill_processes_in


@pytest.fixture
async def health_rig(tmp_path, monkeypatch):
    """The test starts its agent."""
    health_rig = HealthRig(tmp_path)
    monkeypatch.chdir(health_rig.work)
    try:
        yield health_rig
        if health_rig.task:
            await health_rig.stop()
    finally:
        kill_processes_in(tmp_path)


@pytest.fixture
def driver(monkeypatch):
    driver = FakeDriver(monkeypatch)
    yield driver
    driver.awake.set()
