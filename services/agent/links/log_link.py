"""The link through Kafka. It folds `tenure.decisions` into assignments, and appends reports.

The API is still needed for the assignment to start from, for the check of this agent's protocol,
and for what is private: commands, environments, files and output. It gives a job's command only
while the job is assigned, so an agent that is behind the log cannot launch a run that has ended.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial

from tenure.projections.state.assignment import Assignments
from tenure.schemas.assignment import Assignment, ImageId, Launch
from tenure.schemas.avro.codec import DECISIONS, USAGE_EVENTS, Undecodable, UnknownSchema
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import AgentReport, Heartbeat, HostJoined
from tenure.schemas.http.output import OutputUpload
from tenure.schemas.system.retry import LONGEST_PAUSE_SECONDS, retry
from tenure.schemas.usage import UsageSampled
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.files_link import FilesLink
from tenure.services.agent.links.link import Listener, OutageLog
from tenure.streams.events import encode_event
from tenure.streams.log import Log
from tenure.streams.topics import Topic

FIRST_LOOK_BACK = 8  # This many offsets are read to find the last record. Some hold none.

logger = logging.getLogger(__name__)


class LogLink:
    def __init__(self, log: Log, api: ApiLink) -> None:
        self._log = log
        self._api = api
        self._outages = OutageLog("the log")

    @property
    def files(self) -> FilesLink:
        return self._api.files

    async def follow(self, listeners: Mapping[str, Listener]) -> None:
        while True:
            try:
                await self._follow_from_the_end(listeners)
            except UnknownSchema as error:
                logger.warning(
                    "a newer Tenure wrote a record of %s: %s. Running jobs go on, and this agent "
                    "takes its assignment from the API until it is upgraded.",
                    *(Topic.DECISIONS, error),
                )
                break
            except (Unavailable, Undecodable) as error:
                self._outages.note_failure(error)
                await asyncio.sleep(LONGEST_PAUSE_SECONDS)
        await self._api.follow(listeners)

    async def _follow_from_the_end(self, listeners: Mapping[str, Listener]) -> None:
        """Returns if the assignments must be fetched again."""
        end = await self._log.end(Topic.DECISIONS)
        step = await self._last_step(end)  # An API that is behind the log must first reach this.
        fetched = {
            host: await retry(partial(self._api.assignment, host, step)) for host in listeners
        }
        folds = {host: Assignments({host: fetched[host]}, only=host) for host in listeners}
        for host, listener in listeners.items():
            listener(fetched[host])
        async with aclosing(self._log.follow({Topic.DECISIONS: end})) as batches:
            async for records in batches:
                batch = [DECISIONS.decode(record.value) for record in records]
                if step is None:
                    return  # The cluster has just got its id, and only the API can give that.
                for host, fold in folds.items():
                    before = fold.of(host)
                    for published in batch:
                        if published.step > fetched[host].step:
                            fold.apply(published.step, [published.decision])
                    if fold.of(host) is not before:
                        listeners[host](fold.of(host))

    async def _last_step(self, end: int) -> int | None:
        step, start, look_back = None, end, FIRST_LOOK_BACK
        while step is None and start > 0:
            start, look_back = max(0, end - look_back), 2 * look_back
            async with aclosing(self._log.read(Topic.DECISIONS, start)) as batches:
                async for records in batches:
                    step = DECISIONS.decode(records[-1].value).step
        return step

    async def fresh_assignment(self, host: str) -> Assignment:
        return await self._api.assignment(host)

    async def join(self, event: HostJoined) -> None:
        await self._append(Topic.HOSTS, encode_event(event))

    async def heartbeat(self, host: str) -> None:
        await self._append(Topic.USAGE, USAGE_EVENTS.encode(Heartbeat(host)))

    async def report(self, report: AgentReport) -> None:
        await self._append(Topic.HOSTS, encode_event(report))

    async def sample(self, sample: UsageSampled) -> None:
        await self._append(Topic.USAGE, USAGE_EVENTS.encode(sample))

    async def launch_details(self, host: str, job: int) -> Launch:
        return await self._api.launch_details(host, job)

    async def wanted_images(self, host: str, images: list[ImageId]) -> list[ImageId]:
        return await self._api.wanted_images(host, images)

    async def upload_output(self, job: int, upload: OutputUpload) -> None:
        await self._api.upload_output(job, upload)

    async def _append(self, topic: Topic, value: bytes) -> None:
        if refusal := self._api.refusal:
            # Heartbeats would attract jobs that this agent cannot fetch. If it is of another
            # release, the cluster might not understand the record either.
            raise Unavailable(refusal)
        try:
            await self._log.append(topic, [value])
        except Unavailable as error:
            raise self._outages.note_failure(error) from error
        self._outages.note_success()
