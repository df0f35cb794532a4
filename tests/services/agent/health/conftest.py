import pytest

from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.health_rig import HealthRig
from tests.support.agent.rig import kill_processes_in


@pytest.fixture
async def clinic(tmp_path, monkeypatch):
    """It is not started yet."""
    clinic = HealthRig(tmp_path)
    monkeypatch.chdir(clinic.work)
    try:
        yield clinic
        if clinic.task:
            await clinic.stop()
    finally:
        kill_processes_in(tmp_path)


@pytest.fixture
def driver(monkeypatch):
    driver = FakeDriver(monkeypatch)
    yield driver
    driver.awake.set()
