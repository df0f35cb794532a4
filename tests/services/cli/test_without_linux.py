"""A laptop's commands load and work in a Python from which all that only Linux has is removed."""

import subprocess
import sys

from tenure.services.cli.main import COMMANDS, SECTIONS
from tests.support.files import commit_files, files_in

WITHOUT_LINUX = """
import os, re, select, signal, socket, sys, time
import psutil  # It has code of its own for each system, which it chooses as it loads.
for module, names in (
    (os, "memfd_|MFD_|sched_.etaffinity|pidfd_|eventfd|O_PATH|O_TMPFILE|O_DIRECT$|fdatasync|pipe2"
         "|.etres[ug]id|getrandom|splice|copy_file_range|posix_fa|.*xattr|unshare|setns"),
    (select, "e?poll|EPOLL"),
    (signal, "SIGRT|SIGPWR|SIGSTKFLT|pidfd_|sigtimedwait|sigwaitinfo"),
    (socket, "AF_NETLINK|AF_PACKET|SO_PEERCRED|SO_PASSCRED|TCP_(KEEPIDLE|USER_TIMEOUT|QUICKACK)"),
    (time, "CLOCK_BOOTTIME"),
):
    for name in [name for name in vars(module) if re.match(names, name)]:
        delattr(module, name)
for name in ("tenure.services.agent.supervisor", "tenure.services.agent.linux", "pynvml", "spwd"):
    sys.modules[name] = None
"""
FOR_HOSTS = {*SECTIONS["Running a cluster"], *SECTIONS["Simulation"], "slurm", "completion"}


def without_linux(code, **options):
    argv = [sys.executable, "-c", WITHOUT_LINUX + code]
    return subprocess.run(argv, capture_output=True, text=True, **options)


def loading(commands, without=()):
    return without_linux(
        f"sys.modules.update(dict.fromkeys({without}))\n"
        "import argparse; from tenure.services.cli.main import configure_command\n"
        f"for name in {sorted(commands)}: configure_command(name, argparse.ArgumentParser())"
    )


def test_every_command_of_a_client_loads_and_a_host_s_does_not():
    done = loading(COMMANDS.keys() - FOR_HOSTS)
    assert done.returncode == 0, done.stderr
    assert "tenure.services.agent" in loading(["agent"]).stderr


def test_the_commands_for_jobs_load_nothing_that_only_unix_has():
    unix = "fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"
    done = loading([*SECTIONS["Jobs"], "login"], without=unix)
    assert done.returncode == 0, done.stderr
    assert "termios" in loading(["shell"], without=unix).stderr


def test_it_logs_in_runs_a_snapshot_and_fetches_its_results(shared_lab, tmp_path):
    code = tmp_path / "code"
    commit_files(code, {"job.sh": "echo done > $TENURE_RESULTS/out"})
    commands = [
        ["login", shared_lab.url],
        ["run", "--snapshot", "--clean-env", "--", "sh", "job.sh"],
        ["job", "1"],
        ["logs", "1"],
        ["fetch", "1", "../results"],
    ]
    env = shared_lab.env | {"TENURE_HOME": str(tmp_path / "home")}
    script = (
        f"from tenure.services.cli.main import main\nfor each in {commands}: assert main(each) == 0"
    )
    done = without_linux(script, cwd=code, env=env, input=shared_lab.token)
    assert done.returncode == 0, done.stderr
    assert files_in(tmp_path / "results") == {"out": "done\n"}


def test_a_forwarded_port_knows_its_own_account_s_connections():
    done = without_linux("""
from tenure.schemas.system.loopback import is_from_own_account
server = socket.create_server(("127.0.0.1", 0))
client, (accepted, _) = socket.create_connection(server.getsockname()), server.accept()
print(is_from_own_account(accepted))
client.close()
print(is_from_own_account(accepted))
""")
    assert done.stdout == "True\nFalse\n", done.stderr
