"""What a host's tasks are told of PMI and PMIx, and the loopback ports that serve those."""

import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from tenure.schemas.errors import TenureError
from tenure.schemas.system.loopback import LOOPBACK, client_uid
from tenure.services.slurm.messages import warn
from tenure.services.slurm.running.link import serve_in_threads
from tenure.services.slurm.running.mpi.folder import SharedFolder
from tenure.services.slurm.running.mpi.world import SERVER_NAME, World

PMIX_VERSIONS = ("2", "21", "3", "4", "41")  # A client reads the variable of the newest it knows.
LOOK_SECONDS = 0.1  # The pause grows with the step's age.
GREETING_BYTES = 1024
GREETING_PAUSE_SECONDS = 0.05
GREETING_TRIES = 20


class _Server(Protocol):
    def serve(self, connection: socket.socket, /) -> None: ...


class MpiService:
    """A connection is served if it is of our account, and its greeting has a secret that only the
    tasks are given: a task's PMI_ID, or PMIx's namespace.
    """

    def __init__(self, world: World, kind: str, folder: SharedFolder, is_root: bool) -> None:
        """`kind` is that of --mpi. `is_root` says that the tasks take themselves for root."""
        self._world, self._kind = world, kind
        self._account = (0, 0) if is_root else (os.getuid(), os.getgid())
        shared = hashlib.sha256(world.uplink.address.secret.encode()).hexdigest()[:32]
        self._namespace = f"{world.name}.{shared}"
        ids = secrets.SystemRandom().sample(range(10**9, 2**31), len(world.local_ranks))
        self._ids = dict(zip(world.local_ranks, map(str, ids), strict=True))
        self._folder = folder
        self._ports = (
            _Port(self._start_pmi, self._is_pmi_client, world).number,
            _Port(self._start_pmix, lambda data: self._namespace.encode() in data, world).number,
        )
        if kind == "none" and world.size > 1:
            threading.Thread(target=self._look_for_open_mpi, daemon=True).start()

    def variables(self, rank: int) -> dict[str, str]:
        world, (pmi, pmix) = self._world, self._ports
        uri = f"{SERVER_NAME}.{world.node};tcp4://{LOOPBACK}:{pmix}"
        variables = {
            # Unlike PMI_FD, a port is not lost in a container or a wrapper that closes files.
            "PMI_PORT": f"{LOOPBACK}:{pmi}",
            "PMI_ID": self._ids[rank],
            # MPICH 5 will not choose if it is offered both, and may have been built without PMIx.
            "MPIR_CVAR_PMI_VERSION": os.environ.get("MPIR_CVAR_PMI_VERSION", "1"),
        }
        if self._kind == "none":
            return variables
        variables |= {
            "PMIX_NAMESPACE": self._namespace,
            "PMIX_RANK": str(rank),
            "PMIX_HOSTNAME": world.names[world.node],
            "PMIX_SECURITY_MODE": "native",
            "PMIX_GDS_MODULE": "hash",
            "PMIX_SERVER_TMPDIR": self._folder.path,
            **{f"PMIX_SERVER_URI{version}": uri for version in PMIX_VERSIONS},
        }
        # A lone task may be mpirun, which would send these to other hosts.
        if world.size > 1:
            variables |= self._folder.variables
        if self._kind == "pmi2":  # Not by default: accelerate would join tasks that are separate.
            variables |= {"PMI_RANK": str(rank), "PMI_SIZE": str(world.size)}
        return variables

    def _is_pmi_client(self, greeting: bytes) -> bool:
        """PMI-2 names its task only after this greeting. The server checks the id in any case."""
        return greeting.startswith(b"cmd=init")

    def _look_for_open_mpi(self) -> None:
        """It runs alone only if it is offered no server, so we cannot wait for it to call."""
        from tenure.services.slurm.running.mpi.libpmix import loaded_by_tasks

        started = time.monotonic()
        while not any(loaded_by_tasks()):
            time.sleep(max(LOOK_SECONDS, (time.monotonic() - started) / 10))
        self._warn_of_lone_ranks()

    def _warn_of_lone_ranks(self) -> None:
        if self._world.size > 1:
            host = self._world.hosts[self._world.node]
            warn(f"with --mpi=none, each MPI program on {host} is rank 0 of 1.")

    def _start_pmi(self) -> _Server:
        from tenure.services.slurm.running.mpi.pmi import LoneRankServer, PmiServer

        if self._kind == "none":
            self._warn_of_lone_ranks()
            return LoneRankServer(self._world, self._ids.values())
        return PmiServer(self._world, {id: rank for rank, id in self._ids.items()})

    def _start_pmix(self) -> _Server:
        from tenure.services.slurm.running.mpi.pmix import PmixServer

        self._folder.make()
        return PmixServer(self._world, self._namespace, self._folder.path, self._account)


class _Port:
    """It starts its server at the first connection that it admits."""

    def __init__(
        self, start: Callable[[], _Server], admits: Callable[[bytes], bool], world: World
    ) -> None:
        self._start, self._admits, self._world = start, admits, world
        self._server: _Server | None = None
        self._starting = threading.Lock()
        self._listener = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        self.number: int = self._listener.getsockname()[1]
        serve_in_threads(self._listener, self._serve)

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            # Where the kernel does not tell the account, the secret alone decides.
            if client_uid(connection) in (os.getuid(), None) and self._is_greeted(connection):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._started_server().serve(connection)

    def _is_greeted(self, connection: socket.socket) -> bool:
        """The greeting is left for the server to read. It may come in several pieces."""
        for _ in range(GREETING_TRIES):
            data = connection.recv(GREETING_BYTES, socket.MSG_PEEK)
            if not data or self._admits(data):
                return bool(data)
            time.sleep(GREETING_PAUSE_SECONDS)
        return False

    def _started_server(self) -> _Server:
        with self._starting:
            try:
                self._server = self._server or self._start()
            except (TenureError, OSError) as error:
                self._world.abort(str(error))
                threading.Event().wait()  # If we hung up, Open MPI would go on as a lone rank.
            assert self._server
            return self._server
