"""A server of PMI-1 and PMI-2 for one host's ranks.

Both are a store of keys and values, with a fence after which every rank sees what all have put.
PMI-1 sends lines such as `cmd=get key=K`. A client that asks for version 2 goes on with a length of
six characters and then `cmd=kvs-get;key=K;`, where `;;` stands for a semicolon.
"""

import queue
import re
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, groupby
from typing import BinaryIO

import msgspec

from tenure.services.slurm.running.link import Fence
from tenure.services.slurm.running.mpi.world import World

Fields = dict[str, str]

MAX_NAME, MAX_KEY, MAX_VALUE = 256, 64, 1024
LENGTH_WIDTH = 6
ENCODING = "latin-1"  # It takes any byte, and gives it back.


class PmiServer:
    def __init__(self, world: World, ranks_by_id: Mapping[str, int]) -> None:
        """A client is served once it has given one of those ids, which are secrets."""
        self.world, self.ranks_by_id = world, ranks_by_id
        self.values: Fields = {"universeSize": str(world.size)}
        # With no mapping MPICH compares the ranks' host names instead, which is only slower.
        if len(mapping := process_mapping(world.ranks)) < MAX_VALUE:
            self.values["PMI_process_mapping"] = mapping
        self._unshared: Fields = {}
        self._of_node: Fields = {}
        self._changed = threading.Condition()
        self.barrier = threading.Barrier(len(world.local_ranks), self._share)

    def serve(self, connection: socket.socket) -> None:
        with suppress(ValueError), connection.makefile("rwb") as stream:
            _Session(self, stream).run()  # type: ignore[arg-type]

    def put(self, key: str, value: str) -> None:
        self.values[key] = self._unshared[key] = value

    def put_for_node(self, key: str, value: str) -> None:
        with self._changed:
            self._of_node[key] = value
            self._changed.notify_all()

    def get_for_node(self, key: str, wait: bool) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: key in self._of_node or not wait)
            return self._of_node.get(key)

    def _share(self) -> None:
        if len(self.world.hosts) == 1:
            return
        own, self._unshared = msgspec.json.encode(self._unshared) + b"\n", {}
        answer: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.world.uplink.ask(Fence("pmi", tuple(range(len(self.world.hosts))), own), answer.put)
        for line in answer.get().splitlines():
            self.values |= msgspec.json.decode(line, type=Fields)


class LoneRankServer:
    """Under --mpi=none each process is a program of its own."""

    def __init__(self, world: World, ids: Iterable[str]) -> None:
        self._world, self._ranks_by_id = world, dict.fromkeys(ids, 0)
        self._served = count()

    def serve(self, connection: socket.socket) -> None:
        step, number = self._world, next(self._served)
        host = step.hosts[step.node]
        world = World(f"{step.name}-{step.node}-{number}", [host], [[0]], 0, step.uplink, True)
        PmiServer(world, self._ranks_by_id).serve(connection)


class _Session:
    """One rank's connection."""

    def __init__(self, server: PmiServer, stream: BinaryIO) -> None:
        self._server, self._world, self._stream = server, server.world, stream
        self._rank: int | None = None

    def run(self) -> None:
        for line in self._stream:
            request = dict(re.findall(r"(\S+?)=(\S*)", line.decode(ENCODING)))
            if request.get("pmi_version") == "2":
                self._write("cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0\n")
                return self._run_version_2()
            if (reply := self._reply_1(request)) is not None:
                self._write(f"cmd={reply}\n")
        return None

    def _run_version_2(self) -> None:
        while length := self._stream.read(LENGTH_WIDTH):
            text = self._stream.read(int(length)).decode(ENCODING)
            pairs = re.findall(r"([^=;]+)=((?:[^;]|;;)*);", text)
            request = {key: value.replace(";;", ";") for key, value in pairs}
            if (reply := self._reply_2(request)) is not None:
                thread = {"thrid": request["thrid"]} if "thrid" in request else {}
                fields = {"cmd": f"{request['cmd']}-response", **thread, **reply, "rc": 0}
                text = "".join(f"{k}={str(v).replace(';', ';;')};" for k, v in fields.items())
                self._write(f"{len(text):<{LENGTH_WIDTH}}{text}")

    def _reply_1(self, request: Fields) -> str | None:
        server, world = self._server, self._world
        match request:
            case {"cmd": "initack", "pmiid": id}:
                self._identify(id)
                settings = (f"size={world.size}", f"rank={self._rank}", "debug=0")
                return "initack" + "".join(f"\ncmd=set {each}" for each in settings)
            case _ if self._rank is None:
                raise PermissionError
            case {"cmd": "init"}:
                world.report(self._rank, finalized=False)
                return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case {"cmd": "get_maxes"}:
                return f"maxes kvsname_max={MAX_NAME} keylen_max={MAX_KEY} vallen_max={MAX_VALUE}"
            case {"cmd": "get_appnum"}:
                return "appnum appnum=0"
            case {"cmd": "get_universe_size"}:
                return f"universe_size size={world.size}"
            case {"cmd": "get_my_kvsname"}:
                return f"my_kvsname kvsname={world.name}"
            case {"cmd": "put", "key": key, "value": value}:
                server.put(key, value)
                return "put_result rc=0"
            case {"cmd": "get", "key": key} if key in server.values:
                return f"get_result rc=0 value={server.values[key]}"
            case {"cmd": "get"}:
                return "get_result rc=-1 msg=key_not_found"
            case {"cmd": "barrier_in"}:
                server.barrier.wait()
                return "barrier_out"
            case {"cmd": "finalize"}:
                world.report(self._rank, finalized=True)
                return "finalize_ack"
        self._end_step(request)
        return None

    def _reply_2(self, request: Fields) -> dict[str, object] | None:
        server, world = self._server, self._world
        match request:
            case {"cmd": "fullinit"}:
                world.report(
                    self._identify(request.get("srcid") or request.get("pmirank", "")),
                    finalized=False,
                )
                place = {"rank": self._rank, "size": world.size, "appnum": 0}
                flags = {"debugged": "FALSE", "pmiverbose": "FALSE"}
                return {"pmi-version": 2, "pmi-subversion": 0, **place, **flags}
            case _ if self._rank is None:
                raise PermissionError
            case {"cmd": "job-getid"}:
                return {"jobid": world.name}
            case {"cmd": "kvs-get" | "info-getjobattr", "key": key}:
                return _found(server.values.get(key))
            case {"cmd": "info-getnodeattr", "key": key}:
                return _found(server.get_for_node(key, request.get("wait", "").upper() == "TRUE"))
            case {"cmd": "kvs-put", "key": key, "value": value}:
                server.put(key, value)
            case {"cmd": "info-putnodeattr", "key": key, "value": value}:
                server.put_for_node(key, value)
            case {"cmd": "kvs-fence"}:
                server.barrier.wait()
            case {"cmd": "finalize"}:
                world.report(self._rank, finalized=True)
            case _:
                self._end_step(request)
                return None
        return {}

    def _identify(self, id: str) -> int:
        if self._rank is None:
            if id not in self._server.ranks_by_id:
                raise PermissionError
            self._rank = self._server.ranks_by_id[id]
        return self._rank

    def _end_step(self, request: Fields) -> None:
        """The rest of both protocols starts processes and names services, which srun does not."""
        if (command := request.get("cmd") or request.get("mcmd")) == "abort":
            self._world.abort(
                f"task {self._rank} called MPI_Abort", int(request.get("exitcode", 1))
            )
        else:
            self._world.abort(f"task {self._rank} asked for PMI's {command}, which needs mpirun")
        if self._world.is_alone:  # Nobody will kill it, and it waits for us to hang up.
            raise ConnectionAbortedError

    def _write(self, text: str) -> None:
        self._stream.write(text.encode(ENCODING))
        self._stream.flush()


def process_mapping(ranks: Sequence[Sequence[int]]) -> str:
    """The node of each rank in turn, as blocks of (first node, nodes, ranks on each)."""
    node_of = sorted((rank, node) for node, own in enumerate(ranks) for rank in own)
    blocks: list[list[int]] = []
    for node, run in groupby(node for _, node in node_of):
        ranks_there = len(list(run))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, ranks_there):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks_there])
    return "(vector" + "".join(f",({a},{b},{c})" for a, b, c in blocks) + ")"


def _found(value: str | None) -> dict[str, object]:
    return {"found": "FALSE"} if value is None else {"found": "TRUE", "value": value}
