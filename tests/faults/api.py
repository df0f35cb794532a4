"""The API without HTTP: its real replica, its write path, and the route for assignments."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

from tenure.projections.replica import Replica
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.system.retry import retry
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.write_path import EventWriter
from tenure.services.api.server import send_heartbeats
from tests.faults import network
from tests.faults.log import SimulatedLog
from tests.faults.world import Node


class Api:
    def __init__(self, world, broker, snapshots):
        self.node = Node(world, "api", self._serve)
        self._log = SimulatedLog(broker, self.node)
        self._snapshots = snapshots
        self._backend = None

    @property
    def is_up(self):
        incarnation = self.node.incarnation
        return self._backend and self._backend.incarnation is incarnation and not incarnation.paused

    async def request(self, caller, handler, timeout=6.0):
        """The handler goes on in the API, whatever becomes of the caller."""
        reply = await network.call(caller, lambda: self._accept(handler), Unavailable)
        if reply is None:
            raise Unavailable("the API is down")
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                answer = await reply
                await network.delivery_delay(caller)
                if isinstance(answer, TenureError):
                    raise answer
                return answer
        raise Unavailable("the API did not answer in time")

    def _accept(self, handler):
        if not self.is_up:
            return None
        reply = self.node.world.loop.create_future()
        self.node.spawn(self._answer(handler, self._backend, reply))
        return reply

    async def _answer(self, handler, backend, reply):
        try:
            answer = await handler(backend)
        except TenureError as error:
            answer = error
        except Exception as error:
            answer = self.node.world.fail_with("the API", error)
        if not reply.done():
            reply.set_result(answer)

    async def _serve(self, node):
        replica = await Replica.restore(self._log, self._snapshots)
        follower = Follower(self._log, replica)
        await retry(follower.catch_up)
        self._backend = SimpleNamespace(
            incarnation=node.incarnation,
            follower=follower,
            cluster=replica.cluster,
            writer=EventWriter(follower),
        )
        node.spawn(send_heartbeats(follower, lambda: asyncio.sleep(0)))
        await retry(follower.follow)
