"""The link through the log: commands come from `tenure.decisions`, and reports go to the log.

The API gives the assignment to start from, and what is private: commands, environments and output.
It gives a job's command only while the job is assigned, so an old placement launches nothing.
It also says whether the cluster serves this agent's release, which the log cannot.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial

from tenure.projections.state.assignment import Assignments
from tenure.schemas.assignment import Assignment, Launch
from tenure.schemas.avro.codec import DECISIONS, USAGE_EVENTS, Undecodable, UnknownSchema
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import AgentReport, Heartbeat, HostJoined
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.usage import UsageSampled
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import Listener, OutageLog
from tenure.services.agent.patience import LONGEST_RETRY_SECONDS, patiently
from tenure.streams.events import encode_event
from tenure.streams.log import Log
from tenure.streams.topics import Topic

FIRST_LOOK_BACK = 8  # offsets, some of which hold no record

logger = logging.getLogger(__name__)


class LogLink:
    def __init__(self, log: Log, api: ApiLink) -> None:
        self._log = log
        self._api = api
        self._outages = OutageLog("the log")

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        await self._follow_while_readable(listeners)
        await self._api.follow(listeners)

    async def fresh_assignment(self, host: str) -> Assignment:
        return await self._api.assignment(host)

    async def join(self, offer: HostJoined) -> None:
        await self._append(Topic.HOSTS, encode_event(offer))

    async def heartbeat(self, host: str) -> None:
        await self._append(Topic.USAGE, USAGE_EVENTS.encode(Heartbeat(host)))

    async def report(self, report: AgentReport) -> None:
        await self._append(Topic.HOSTS, encode_event(report))

    async def sample(self, sample: UsageSampled) -> None:
        await self._append(Topic.USAGE, USAGE_EVENTS.encode(sample))

    async def launch_details(self, host: str, job: int) -> Launch:
        return await self._api.launch_details(host, job)

    async def ship(self, job: int, upload: OutputUpload) -> None:
        await self._api.ship(job, upload)

    async def _append(self, topic: Topic, value: bytes) -> None:
        if self._api.refusal:  # Its reports may be unreadable, and heartbeats would draw jobs.
            raise Unavailable(self._api.refusal)
        try:
            await self._log.append(topic, [value])
        except Unavailable as fault:
            raise self._outages.failed(fault) from fault
        self._outages.worked()

    async def _follow_while_readable(self, listeners: Mapping[str, Listener]) -> None:
        while True:
            try:
                await self._follow_from_the_end(listeners)
            except UnknownSchema as fault:
                logger.warning(
                    "a newer Tenure wrote a record of %s: %s. Running jobs go on, and this agent "
                    "takes its commands from the API until it is upgraded.",
                    *(Topic.DECISIONS, fault),
                )
                return
            except (Unavailable, Undecodable) as fault:
                self._outages.failed(fault)
                await asyncio.sleep(LONGEST_RETRY_SECONDS)

    async def _follow_from_the_end(self, listeners: Mapping[str, Listener]) -> None:
        """Return when the assignments must be fetched again."""
        end = await self._log.end(Topic.DECISIONS)
        step = await self._last_step(end)  # The API may be behind the log, and must reach this.
        fetched = {
            host: await patiently(partial(self._api.assignment, host, step)) for host in listeners
        }
        folds = {host: Assignments({host: fetched[host]}, only=host) for host in listeners}
        for host, listener in listeners.items():
            listener(fetched[host])
        async with aclosing(self._log.follow({Topic.DECISIONS: end})) as batches:
            async for records in batches:
                batch = [DECISIONS.decode(record.value) for record in records]
                if step is None:
                    return  # No decision holds the cluster's id.
                for host, fold in folds.items():
                    before = fold.of(host)
                    for published in batch:
                        if published.step > fetched[host].step:
                            fold.apply(published.step, [published.decision])
                    if fold.of(host) is not before:
                        listeners[host](fold.of(host))

    async def _last_step(self, end: int) -> int | None:
        step, start, reach = None, end, FIRST_LOOK_BACK
        while step is None and start > 0:
            start, reach = max(0, end - reach), 2 * reach
            async with aclosing(self._log.read(Topic.DECISIONS, start)) as batches:
                async for records in batches:
                    step = DECISIONS.decode(records[-1].value).step
        return step
