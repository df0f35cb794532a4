"""A PMIx server for one host's ranks. libpmix speaks to them, and we carry its data between hosts.

The library chooses its own port, and only once it is loaded. So tasks connect to a port of ours,
and we relay them. Its own port admits only those who know the namespace, which is a secret.
"""

import ctypes
import itertools
import os
import socket
import threading
from contextlib import suppress
from ctypes import POINTER, byref, c_bool, c_char_p, c_uint16, c_void_p
from functools import partial
from typing import Any

from tenure.schemas.errors import Unavailable
from tenure.schemas.system.loopback import LOOPBACK
from tenure.services.slurm.running.link import Fence, Fetch, Fetched
from tenure.services.slurm.running.mpi import libpmix
from tenure.services.slurm.running.mpi.libpmix import InfoList, Proc, Rank
from tenure.services.slurm.running.mpi.world import SERVER_NAME, World
from tenure.services.slurm.running.stdio import CHUNK_BYTES

# Ranks may have another version of the library, with which shared memory would not work. And a
# compressed list of hosts is no C string.
_SETTINGS = {"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "native", "PMIX_MCA_preg": "^compress"}


class PmixServer:
    def __init__(self, world: World, namespace: str, folder: str, ids: tuple[int, int]) -> None:
        """`ids` are the user and group that the ranks take themselves for."""
        self._world, self._namespace = world, namespace.encode()
        self._lent: dict[int, bytes | Fetch] = {}  # what libpmix will call back about
        self._numbers = itertools.count(1)
        self._release = libpmix.Release(self._lent.pop)
        self._on_fetched = libpmix.OnFetched(self._answer_fetch)
        self._module = libpmix.Module(
            libpmix.OnClient(partial(self._on_client, False)),
            libpmix.OnClient(partial(self._on_client, True)),
            libpmix.OnAbort(self._on_abort),
            libpmix.OnFence(self._on_fence),
            libpmix.OnFetch(self._on_fetch),
        )
        os.environ.update(_SETTINGS)
        self._library = libpmix.load()
        own = InfoList(self._about_server(folder))
        self._call("server_init", byref(self._module), own.array, own.size)
        job, count = InfoList(self._about_job(folder), *self._about_ranks()), len(world.local_ranks)
        self._call(
            "server_register_nspace", self._namespace, count, job.array, job.size, None, None
        )
        for rank in world.local_ranks:
            self._call("server_register_client", self._proc(rank), *ids, None, None, None)
        self._port = self._find_port()
        world.uplink.serve_fetches(self._serve_fetch)

    def serve(self, client: socket.socket) -> None:
        with socket.create_connection((LOOPBACK, self._port)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(server, client), daemon=True).start()
            _copy(client, server)

    def _about_server(self, folder: str) -> dict[str, object]:
        return {
            "pmix.srv.nspace": SERVER_NAME,
            "pmix.srv.rank": Rank(self._world.node),
            "pmix.srvr.tmpdir": folder,
            "pmix.sys.tmpdir": folder,
            "pmix.hname": self._world.names[self._world.node],
            "pmix.fqdn": c_bool(True),
        }

    def _about_job(self, folder: str) -> dict[str, object]:
        world = self._world
        lists = [",".join(map(str, ranks)) for ranks in world.ranks]
        return {
            "pmix.jobid": world.name,
            **dict.fromkeys(("pmix.univ.size", "pmix.job.size", "pmix.max.size"), world.size),
            "pmix.job.napps": 1,
            "pmix.num.nodes": len(world.hosts),
            "pmix.nmap": self._compact("generate_regex", ",".join(world.names)),
            "pmix.pmap": self._compact("generate_ppn", ";".join(lists)),
            "pmix.local.size": len(world.local_ranks),
            "pmix.lpeers": lists[world.node],
            "pmix.lldr": Rank(world.local_ranks[0]),
            "pmix.tmpdir": folder,
            "pmix.nsdir": folder,
            "pmix.tdir.rmclean": c_bool(True),
        }

    def _about_ranks(self) -> list[dict[str, object]]:
        names = self._world.names

        def about(node: int, local: int, rank: int) -> InfoList:
            return InfoList(
                dict.fromkeys(("pmix.rank", "pmix.grank", "pmix.apprank"), Rank(rank)),
                dict.fromkeys(("pmix.lrank", "pmix.nrank"), c_uint16(local)),
                {"pmix.appnum": 0, "pmix.nodeid": node, "pmix.hname": names[node]},
            )

        return [
            {"pmix.pdata": about(node, local, rank)}
            for node, ranks in enumerate(self._world.ranks)
            for local, rank in enumerate(ranks)
        ]

    def _compact(self, function: str, text: str) -> c_char_p:
        self._call(function, text.encode(), byref(result := c_char_p()))
        return result

    def _find_port(self) -> int:
        """It is in the variables that libpmix would have a rank start with."""
        variables = POINTER(c_char_p)()
        self._call("server_setup_fork", self._proc(self._world.local_ranks[0]), byref(variables))
        entries = (variables[at] for at in itertools.count())
        uri = next(each for each in entries if each.startswith(b"PMIX_SERVER_URI2"))
        return int(uri.rpartition(b":")[2])

    def _on_client(self, finalized: bool, proc: Any, *_: object) -> int:
        self._world.report(proc[0].rank, finalized=finalized)
        return libpmix.OPERATION_SUCCEEDED

    def _on_abort(self, proc: Any, _: object, code: int, *__: object) -> int:
        self._world.abort(f"task {proc[0].rank} called MPI_Abort", code)
        return libpmix.OPERATION_SUCCEEDED

    def _on_fence(
        self, procs: Any, count: int, _: object, __: int, data: int, size: int, done: Any, of: int
    ) -> int:
        ranks = sorted(proc.rank for proc in procs[:count])
        nodes = self._world.nodes_of(
            range(self._world.size) if libpmix.ALL_RANKS in ranks else ranks
        )
        fence = Fence(f"pmix {ranks}", nodes, ctypes.string_at(data, size))
        self._world.uplink.ask(fence, partial(self._deliver, done, of))
        return libpmix.SUCCESS

    def _on_fetch(self, proc: Any, _: object, __: int, done: Any, of: int) -> int:
        """A rank wants what another has published, and no fence has brought it here."""
        world, rank = self._world, proc[0].rank
        if proc[0].namespace != self._namespace or not (nodes := world.nodes_of([rank])):
            return libpmix.NOT_FOUND
        fetch = Fetch(nodes[0], world.node, f"fetch {next(self._numbers)}", rank)
        world.uplink.ask(fetch, partial(self._deliver, done, of))
        return libpmix.SUCCESS

    def _deliver(self, done: Any, request: int, data: bytes) -> None:
        done(libpmix.SUCCESS, data or None, len(data), request, self._release, self._lend(data))

    def _serve_fetch(self, fetch: Fetch) -> None:
        proc = self._proc(fetch.rank)
        self._call("server_dmodex_request", proc, self._on_fetched, self._lend(fetch))

    def _answer_fetch(self, _: int, data: int, size: int, number: int) -> None:
        if isinstance(fetch := self._lent.pop(number), Fetch):
            self._world.uplink.send(Fetched(fetch.sender, fetch.key, ctypes.string_at(data, size)))

    def _lend(self, item: bytes | Fetch) -> c_void_p:
        self._lent[number := next(self._numbers)] = item
        return c_void_p(number)

    def _proc(self, rank: int) -> object:
        return byref(Proc(self._namespace, rank))

    def _call(self, function: str, *arguments: object) -> None:
        status = self._library[f"PMIx_{function}"](*arguments)
        if status not in (libpmix.SUCCESS, libpmix.OPERATION_SUCCEEDED):
            raise Unavailable(f"PMIx_{function} in {self._library._name} failed with {status}")


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(CHUNK_BYTES):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
