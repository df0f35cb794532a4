"""A real `tenure up` in a home of its own, driven as a user would drive it.

with LiveCluster(tmp_path, CONFIG) as cluster:
    job = cluster.submit("--gpus", "8", "--", "sleep", "1000")
    cluster.await_state(job, "running")
"""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from tenure import Client
from tests.support.waiting import PATIENCE_SECONDS, wait_until

TENURE = str(Path(sys.executable).with_name("tenure"))
# Every process that a cluster starts inherits this variable, which is how its strays are found.
MARK = "LIVE_CLUSTER_MARK"


def pretend_config(hosts=1, budgets=None, **policy):
    """The text of a cluster.toml whose hosts, h-1 and on, have 8 GPUs each."""
    lines = ["[[hosts]]", 'name = "h"', f"count = {hosts}", "gpus = 8"]
    for table, values in (("budgets", budgets or {"lab": 1}), ("policy", policy)):
        lines += [f"[{table}]", *(f'"{key}" = {json.dumps(values[key])}' for key in values)]
    return "\n".join(lines) + "\n"


class Service:
    """A command that runs until it is stopped, with its output in a file."""

    def __init__(self, arguments, *, env, output: Path, wrapper=()):
        self._output = output
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                [*wrapper, TENURE, *map(str, arguments)],
                env=env,
                cwd=output.parent,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def await_line(self, start="ready"):
        def line():
            ended = self.process.poll() is not None
            found = next((li for li in self.output.splitlines() if li.startswith(start)), None)
            assert found or not ended, f"it ended with no {start!r} line:\n{self.output}"
            return found

        return wait_until(line, f"a line that starts with {start!r}")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.stop(signal.SIGKILL)


class LiveCluster:
    """With `config`, the text of a cluster.toml, its hosts are pretend; else it is this machine.

    Most tests' users have no accounts, so by default the services get `--shared-account`.
    """

    def __init__(
        self, folder: Path, config=None, *, flags=(), env=None, wrapper=(), shared_account=True
    ):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.home = folder / "home"
        self.config_file = folder / "cluster.toml"
        self.flags = list(flags)
        self.shared_account = shared_account
        self.wrapper = wrapper  # a prefix for each command, such as `unshare`
        if config is not None:
            self.config_file.write_text(config)
            self.flags += ["--config", self.config_file, "--pretend"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TENURE_")}
        self.env = inherited | {"TENURE_HOME": str(self.home), MARK: uuid.uuid4().hex} | (env or {})
        self.up = None
        self._services = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def url(self):
        return (self.home / "url").read_text().strip()

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    @cached_property
    def client(self):
        """A client, for when the command line would be too slow."""
        ca_file = self.home / "ca.pem"
        return Client(self.url, self.token, ca_file=ca_file if ca_file.exists() else None)

    def start(self, *flags, wait=True):
        self.up = self.spawn("up", *self.flags, *flags)
        if wait:
            self.up.await_line("ready")
        return self

    def kill(self):
        self.up.kill()

    def stop(self, how=signal.SIGTERM):
        return self.up.stop(how)

    def spawn(self, *arguments, env=None):
        """Start any long-running command, such as `agent` or `serve api`."""
        output = self.folder / f"{len(self._services)}-{arguments[0]}.log"
        env = self.env | (env or {})
        if self.shared_account and (arguments[0] in ("up", "agent") or "decision" in arguments):
            arguments = (*arguments, "--shared-account")
        self._services.append(Service(arguments, env=env, output=output, wrapper=self.wrapper))
        return self._services[-1]

    def tenure(self, *arguments, check=True, env=None, cwd=None, typed=""):
        """Run a command to its end, and return the CompletedProcess. A traceback fails the test."""
        done = subprocess.run(
            [*self.wrapper, TENURE, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            input=typed,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not check, f"{arguments}: {done.stdout}{done.stderr}"
        return done

    def refusal(self, *arguments, **options):
        """The message of a command that must fail."""
        done = self.tenure(*arguments, check=False, **options)
        assert done.returncode != 0, f"{arguments} succeeded: {done.stdout}"
        return done.stderr

    def json(self, *arguments):
        return json.loads(self.tenure(*arguments, "--json").stdout)

    def submit(self, *arguments, **options):
        return int(self.tenure("submit", *arguments, **options).stdout)

    def job(self, job):
        return self.json("job", job)

    def output(self, job):
        return self.client.output(job)

    def decisions(self):
        return [json.loads(line) for line in self.tenure("decisions", "--json").stdout.splitlines()]

    def await_state(self, job, state):
        def reached():
            view = self.job(job)
            ended = view["state"] not in ("queued", "running")
            assert view["state"] == state or not ended, f"job {job} is not {state}: {view}"
            return view if view["state"] == state else None

        return wait_until(reached, f"job {job} to be {state}")

    def processes(self):
        """Whatever this cluster started that is still alive: services, supervisors and jobs."""
        return [process for process in psutil.process_iter() if self._started(process)]

    def close(self):
        for service in self._services:
            service.kill()
            print(service.output)  # pytest shows it if the test failed
        wait_until(lambda: not self._kill_strays(), "the cluster's processes to end")

    def _started(self, process):
        with suppress(psutil.Error, OSError):
            # A supervisor has an empty environment, but its errors go to a file in the home.
            errors = Path(f"/proc/{process.pid}/fd/2").readlink()
            return errors.is_relative_to(self.home) or process.environ().get(MARK) == self.env[MARK]
        return False

    def _kill_strays(self):
        strays = self.processes()
        for process in strays:
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
        return strays
