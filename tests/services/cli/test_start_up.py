"""Start-up is on every job's path, so what loads is checked."""

import subprocess
import sys

import pytest

from tenure.services.cli.main import COMMANDS, main

SLOW = {
    *("aiohttp", "aiokafka", "asyncio", "fastavro", "faust", "litestar", "logging", "psutil"),
    *("rich", "sqlalchemy", "sqlite3", "subprocess"),
    *("tenure.projections", "tenure.streams", "tenure.schemas.decisions"),
    *("tenure.schemas.config.cluster", "tenure.services.client.client"),
}


def loaded_by(code, env=None):
    script = f"import sys; had = set(sys.modules); {code}; print(*set(sys.modules) - had)"
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_importing_tenure_loads_nothing_else():
    assert loaded_by("import tenure") == {"tenure"}


def test_msgspec_loads_only_with_a_command_while_the_garbage_collector_is_paused():
    for main_module in ("tenure.services.cli.main", "tenure.services.slurm.main"):
        assert "msgspec" not in loaded_by(f"import {main_module}")


def test_a_real_submit_loads_only_what_it_uses(shared_lab):
    code = "from tenure.services.cli.main import main; assert main(['submit', '--', 'true']) == 0"
    loaded = loaded_by(code, shared_lab.env)
    assert "tenure.services.client.calls.jobs" in loaded
    assert not loaded & SLOW


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["help", command])
    assert capsys.readouterr().out.startswith(f"usage: tenure {command}")
