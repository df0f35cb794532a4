"""Real Kafka and PostgreSQL servers from the scripts in deploy/local, which tests may also kill."""

import asyncio
import itertools
import os
import random
import socket
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).parents[2] / "deploy" / "local"
MAX_PORTS = 8  # in a row
# Each pytest worker has a range that nothing else uses, so a server that is down keeps its port.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 10
_WORKER_PORTS = range(10_000 + 1000 * _WORKER, 11_000 + 1000 * _WORKER, MAX_PORTS)
_NEXT_PORTS = itertools.cycle(random.SystemRandom().sample(_WORKER_PORTS, len(_WORKER_PORTS)))


def free_ports(count):
    """The first of `count` free ports in a row."""
    assert count <= MAX_PORTS
    for first in itertools.islice(_NEXT_PORTS, len(_WORKER_PORTS)):
        with suppress(OSError), ExitStack() as sockets:
            for port in range(first, first + count):
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise OSError(f"no {count} ports in a row are free from {_WORKER_PORTS.start} on")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(map(is_gone, processes)), "killed processes to end")


class LocalServer:
    """Runs inside a `with` block. It is stopped and deleted even if the tests are killed."""

    def __init__(self, script, ports, *arguments):
        self.port = free_ports(ports)
        self.environment = {}
        self._script = SCRIPTS / script
        self._arguments = [str(argument) for argument in (self.port, *arguments)]

    def __enter__(self):
        # Not under tmp_path, which PostgreSQL's user could not reach.
        self.folder = Path(tempfile.mkdtemp(prefix=f"tenure-{self._script.name}-")).resolve()
        self._cleaner = subprocess.Popen(
            ["sh", "-c", 'read _; "$0" stop "$1"; rm -rf "$1"', self._script, self.folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self._start_with_retry()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._cleaner.communicate(b"\n")

    def _start_with_retry(self):
        """On a busy machine a new broker may, rarely, give up. That is not Tenure's fault."""
        try:
            self.start()
        except AssertionError as fault:
            warnings.warn(f"starting a server once more, after: {fault}", stacklevel=1)
            self.start()

    def start(self):
        """Start whatever is down."""
        started = subprocess.run(
            [self._script, "start", self.folder, *self._arguments],
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
        )
        assert started.returncode == 0, started.stderr
        self.address = started.stdout.strip()


class LocalKafka(LocalServer):
    def __init__(self, brokers=1):
        super().__init__("kafka", 2 * brokers + 1, brokers)
        self.brokers = range(brokers)
        self.spare_port = self.port + 2 * brokers

    def process(self, broker=0):
        return psutil.Process(int((self.folder / str(broker) / "pid").read_text()))

    def kill(self, *brokers):
        kill_all([self.process(broker) for broker in brokers or self.brokers])


class LocalPostgres(LocalServer):
    def __init__(self):
        super().__init__("postgres", 1)

    def process(self):
        return psutil.Process(int((self.folder / "postmaster.pid").read_text().split()[0]))

    def kill(self):
        server = self.process()
        server.suspend()  # It must not fork while its children are killed.
        kill_all([server, *server.children()])
        # PostgreSQL takes a zombie that nobody has reaped for a live server.
        (self.folder / "postmaster.pid").unlink()


class LocalPgBouncer(LocalServer):
    """In transaction mode, with two sessions for each database, in front of a server's URL."""

    def __init__(self, server):
        super().__init__("pgbouncer", 1, server)


def query(url, statement):
    import asyncpg

    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(statement)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # The test may have an event loop on this one.
        return thread.submit(asyncio.run, fetch()).result()
