import pytest

from tests.support.agent.rig import AgentRig, kill_processes_in


@pytest.fixture
async def rig(tmp_path):
    rig = AgentRig(tmp_path)
    await rig.start()
    try:
        yield rig
        if rig.task:
            await rig.stop()
        assert (rig.state / "launcher.log").read_text() == ""
    finally:
        kill_processes_in(tmp_path)


@pytest.fixture
async def idle_rig(tmp_path):
    """A rig whose agent the test starts itself."""
    rig = AgentRig(tmp_path)
    try:
        yield rig
        await rig.stop()
        assert (rig.state / "launcher.log").read_text() == ""
    finally:
        kill_processes_in(tmp_path)
