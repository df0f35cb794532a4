"""Patches simulated parts in place of those that touch the operating system."""

import asyncio
import gc
import logging
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from unittest.mock import patch

from tenure.projections import replica
from tenure.projections.processors import journal
from tenure.projections.sql import database
from tenure.schemas.avro.codec import CODECS, USAGE_EVENTS
from tenure.schemas.system.retry import jitter_source
from tenure.services.agent import heartbeat, host
from tenure.services.agent.runs import fencing, run
from tenure.services.agent.supervisor.fence import POLL_SECONDS
from tenure.services.api.replica import write_path
from tenure.services.decision import webhooks
from tests.faults.loop import OrderedEvent
from tests.faults.monitor import NoOp, SimulatedMonitor
from tests.faults.storage import MemorySnapshots, write_rows

RECORDS_REMEMBERED = 1024


def _replacements(world):
    async def post(webhook, call, cluster):
        await asyncio.sleep(world.log_uniform(0.01, 1))
        if world.chance(4 * world.noise):
            raise webhooks.PostFailed("the webhook hung up")

    async def write_markers(fence):
        await asyncio.sleep(world.log_uniform(0.001, 0.5))
        for lost in ((fence.job, name) for name in fence.lost_on):
            world.markers[lost] = max(fence.run, world.markers.get(lost, 0))

    def remove_markers(fence, name):
        world.markers.pop((fence.job, name), None)

    yield webhooks, "post", post
    yield journal, "UsageProcessor", NoOp
    yield heartbeat, "boot_seconds", world.loop.time
    yield run, "boot_seconds", world.loop.time
    yield asyncio, "Event", OrderedEvent
    # These are kept in a set too, so their hashes must not depend on addresses in memory.
    yield write_path._Inbox, "__hash__", lambda inbox: hash(inbox.updated)
    yield database, "_write_rows", write_rows
    yield replica, "Snapshots", MemorySnapshots
    yield host, "HostFolder", lambda folder, name: folder
    yield host, "HealthMonitor", SimulatedMonitor
    yield host, "Sampler", NoOp
    yield run, "SupervisorHandle", lambda folder, io: folder
    yield run, "LogUploader", NoOp
    yield run.LocalFiles, "adopt", lambda files: None
    yield fencing, "boot_seconds", world.loop.time
    yield fencing, "WAIT_SECONDS", POLL_SECONDS + 0.1  # Here a poll takes no time.
    yield fencing, "write_markers", write_markers
    yield fencing, "remove_markers", remove_markers
    yield fencing.Fence, "save", lambda fence, path: None
    yield fencing.Fence, "load", lambda path: None
    yield run.Grant, "save", lambda grant, path: None
    yield run.Grant, "load", lambda path, gpus: run.Grant(gpus=gpus)
    # Only for speed: many readers decode the same bytes, and the results are frozen.
    for codec in CODECS:
        yield codec, "decode", lru_cache(RECORDS_REMEMBERED)(codec.decode)
    yield USAGE_EVENTS, "encode", lru_cache(RECORDS_REMEMBERED)(USAGE_EVENTS.encode)


@contextmanager
def stand_ins(world):
    with ExitStack() as stack:
        for owner, name, replacement in _replacements(world):
            stack.enter_context(patch.object(owner, name, replacement))
        jitter_source.seed(world.rng.random())  # Retries draw their pauses from it.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        if gc.isenabled():  # Little becomes garbage before a simulation ends.
            stack.callback(gc.enable)
            gc.disable()
        yield
