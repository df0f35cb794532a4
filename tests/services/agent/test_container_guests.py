"""The command lines by which a process enters a run's container."""

import pytest

from tenure.services.agent.supervision.containers.container import Container
from tenure.services.agent.supervision.containers.guests import guest_call
from tenure.services.agent.supervision.containers.runtimes import Call


@pytest.mark.parametrize("runtime", ["podman", "docker"])
def test_a_guest_joins_the_container_and_a_task_gets_its_own(runtime, tmp_path):
    container = Container(runtime, f"/bin/{runtime}", "/bin", "run", "ubuntu")
    guest = Call(["ls", "-l"], {"API_KEY": "hush"})
    joining, task = (guest_call(container, str(tmp_path), guest, own) for own in (False, True))
    assert "exec" in joining.argv and joining.argv[-4:] == ["--env=API_KEY", "run-0", "ls", "-l"]
    assert "--rm" in task.argv and task.argv[-3:] == ["ubuntu", "ls", "-l"]
    assert "--name=run-0" not in task.argv
    for call in (joining, task):
        assert call.environment["API_KEY"] == "hush" and "hush" not in str(call.argv)
