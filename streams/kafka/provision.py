"""Makes the topics that are missing, and refuses any whose settings would lose history."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tenure.schemas.errors import TenureError
from tenure.schemas.units import HOUR
from tenure.streams.kafka.broker import Broker, Layout, any_broker, raise_for
from tenure.streams.kafka.clients import MAX_RECORD_BYTES, connection
from tenure.streams.kafka.faults import answered
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.topics import DECISIONS_JSON, Topic

TOPICS = (*Topic, DECISIONS_JSON)
REPLICAS = 3
SPREAD_SECONDS = 0.05  # between looks at a broker that has not yet heard of a new topic

_FOR_EVER = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "cleanup.policy": "delete",
    "unclean.leader.election.enable": "false",
}
_WHILE_FRESH = {"retention.ms": str(HOUR), "segment.ms": str(HOUR), "cleanup.policy": "delete"}
# The journal holds offsets into the others, so none of these can be made again alone.
_BOUND_TOGETHER = (Topic.JOURNAL, Topic.JOBS, Topic.ADMIN, Topic.HOSTS)


async def provision(
    settings: KafkaSettings, end: Callable[[Topic], Awaitable[int]], create: bool
) -> str:
    """Gives the log's id, which is Kafka's id for the journal's topic."""
    names = [settings.name(topic) for topic in TOPICS]
    async with answered(settings, "make and check the topics", 4), any_broker(settings) as broker:
        layouts = await broker.layouts(names)
        if not create and settings.name(Topic.JOURNAL) not in layouts:
            raise TenureError(
                f"there is no cluster in Kafka at {settings.bootstrap}: it has no topic "
                f"{settings.name(Topic.JOURNAL)}. Check --kafka and TENURE_KAFKA_PREFIX."
            )
        if len(layouts) < len(names):
            await _refuse_remnants(settings, broker, end)
            missing = [topic for topic in TOPICS if settings.name(topic) not in layouts]
            await _create(
                settings, missing, settings.replicas or min(await broker.count(), REPLICAS)
            )
        while len(layouts := await broker.layouts(names)) < len(names):
            await asyncio.sleep(SPREAD_SECONDS)
        _refuse_unsafe(settings, layouts, await broker.configs(names))
    return layouts[settings.name(Topic.JOURNAL)].id


def config_for(topic: str, replicas: int) -> dict[str, str]:
    if not _is_history(topic):
        return _WHILE_FRESH | {"min.insync.replicas": "1"}
    # Kafka syncs no write unless told to. It trusts in a second copy.
    if replicas >= REPLICAS:
        config = _FOR_EVER | {"min.insync.replicas": "2"}
    else:
        config = _FOR_EVER | {"min.insync.replicas": "1", "flush.messages": "1"}
    if topic == Topic.JOURNAL:
        config["max.message.bytes"] = str(MAX_RECORD_BYTES)
    return config


def find_faults(topic: str, layout: Layout, config: Mapping[str, str]) -> Iterator[str]:
    if layout.partitions != 1:
        yield f"has {layout.partitions} partitions and so no one order: delete it, or use a prefix"
    if not _is_history(topic):
        return
    for name, safe in _FOR_EVER.items():
        if config[name] != safe:
            yield f"has {name}={config[name]}: set {name}={safe}"
    copies = min(layout.replicas, int(config["min.insync.replicas"]))
    if copies < 2 and config["flush.messages"] != "1":
        yield (
            "acknowledges one copy that is not yet on disk: set flush.messages=1, "
            "or min.insync.replicas=2 on three replicas"
        )
    if topic == Topic.JOURNAL and int(config["max.message.bytes"]) < MAX_RECORD_BYTES:
        yield f"cannot hold a large step: set max.message.bytes={MAX_RECORD_BYTES}"


def _is_history(topic: str) -> bool:
    return topic == DECISIONS_JSON or Topic(topic).is_history


def _refuse_unsafe(
    settings: KafkaSettings, layouts: Mapping[str, Layout], configs: Mapping[str, Mapping[str, str]]
) -> None:
    faults = [
        f"\n  {name} {fault}"
        for topic, name in zip(TOPICS, map(settings.name, TOPICS), strict=True)
        for fault in find_faults(topic, layouts[name], configs[name])
    ]
    if faults:
        raise TenureError(
            f"topics at {settings.bootstrap} could lose history. Change them with "
            f"`kafka-configs.sh --alter`, or choose another TENURE_KAFKA_PREFIX.{''.join(faults)}"
        )


async def _refuse_remnants(
    settings: KafkaSettings, broker: Broker, end: Callable[[Topic], Awaitable[int]]
) -> None:
    """With a new journal beside the old events, every job ever submitted would run again."""
    names = {settings.name(topic): topic for topic in _BOUND_TOGETHER}
    used = [name for name in await broker.layouts(list(names)) if await end(names[name])]
    # Look again: another service may have made them all, and written, since the first look.
    missing = sorted(names.keys() - (await broker.layouts(list(names))).keys())
    if used and missing:
        raise TenureError(
            f"{' and '.join(missing)} is gone from {settings.bootstrap}, but {used[0]} still has "
            "records. Delete the remaining topics or choose another TENURE_KAFKA_PREFIX, then "
            "restore the journal with `tenure audit import`."
        )


async def _create(settings: KafkaSettings, topics: Sequence[str], replicas: int) -> None:
    wanted = [
        NewTopic(settings.name(topic), 1, replicas, topic_configs=config_for(topic, replicas))
        for topic in topics
    ]
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.bootstrap, **connection(settings))
    try:
        await admin.start()
        response = await admin.create_topics(wanted)
    finally:
        await admin.close()
    for name, code, message in response.topic_errors:
        if code == errors.TopicAlreadyExistsError.errno:  # Another service was quicker.
            continue
        if code in (errors.InvalidReplicationFactorError.errno, errors.PolicyViolationError.errno):
            raise TenureError(
                f"Kafka will not make {name}: {message} Start more brokers, or set "
                "TENURE_KAFKA_REPLICAS."
            )
        raise_for(code, name)
