"""Creates the topics that are missing, and refuses any whose settings could lose history."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tenure.schemas.errors import TenureError
from tenure.schemas.system.loopback import is_loopback
from tenure.schemas.units import HOUR
from tenure.streams.kafka.broker import Broker, TopicLayout, any_broker, raise_for
from tenure.streams.kafka.clients import BATCH_BYTES, MAX_RECORD_BYTES, connection_options
from tenure.streams.kafka.faults import with_timeout
from tenure.streams.kafka.parts import SPLIT_TOPICS
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.topics import BUDGETS_TOPIC, DECISIONS_JSON, Topic

TOPICS = (*Topic, DECISIONS_JSON)
REPLICAS = 3
POLL_SECONDS = 0.05  # A broker may take a moment to hear of a new topic.

_HISTORY_CONFIG = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "cleanup.policy": "delete",
    "unclean.leader.election.enable": "false",
}
_SHORT_LIVED_CONFIG = {
    "retention.ms": str(HOUR),
    "segment.ms": str(HOUR),
    "cleanup.policy": "delete",
}
# Kafka compacts only closed segments, and by default a segment stays open for a week.
_COMPACTED = {"cleanup.policy": "compact", "segment.ms": str(HOUR), "min.insync.replicas": "1"}
# Managed brokers refuse some settings, and choose those themselves. Each attempt to create a topic
# leaves out more of them. The settings that it ends up with are checked like any other topic's.
_LEFT_OUT = (
    (),
    ("unclean.leader.election.enable",),
    ("unclean.leader.election.enable", "segment.ms", "flush.messages"),
    ("unclean.leader.election.enable", "segment.ms", "flush.messages", "min.insync.replicas"),
)
_SETTING_REFUSED = (
    errors.InvalidConfigurationError.errno,
    errors.InvalidRequestError.errno,
    errors.PolicyViolationError.errno,
)
# The journal holds offsets into the others, so none of these can be made again alone.
_INTERDEPENDENT = (Topic.JOURNAL, Topic.JOBS, Topic.ADMIN, Topic.HOSTS)


async def provision(
    settings: KafkaSettings, end: Callable[[Topic], Awaitable[int]], create: bool
) -> str:
    """Gives the log's id, which is Kafka's id for the journal's topic."""
    names = [settings.name(topic) for topic in TOPICS]
    async with (
        with_timeout(settings, "make and check the topics", 4),
        any_broker(settings) as broker,
    ):
        _refuse_leaving_loopback(settings, await broker.hosts())
        layouts = await broker.layouts(names)
        if not create and settings.name(Topic.JOURNAL) not in layouts:
            raise TenureError(
                f"there is no cluster in Kafka at {settings.bootstrap}: it has no topic "
                f"{settings.name(Topic.JOURNAL)}. Check --kafka and TENURE_KAFKA_PREFIX."
            )
        if len(layouts) < len(names):
            await _refuse_partial_log(settings, broker, end)
            missing = [topic for topic in TOPICS if settings.name(topic) not in layouts]
            await _create(settings, broker, missing)
        layouts = await _wait_for(broker, names)
        _refuse_unsafe(settings, layouts, await broker.configs(names))
        if create:
            # An account may lack the right. A processor tries again, and logs what stops it.
            with suppress(errors.KafkaError, TenureError):
                await create_if_missing(settings, broker, BUDGETS_TOPIC)
    return layouts[settings.name(Topic.JOURNAL)].id


async def create_if_missing(settings: KafkaSettings, broker: Broker, topic: str) -> None:
    names = [settings.name(topic)]
    if not await broker.layouts(names):
        await _create(settings, broker, [topic])
        await _wait_for(broker, names)


async def _wait_for(broker: Broker, names: Sequence[str]) -> dict[str, TopicLayout]:
    while len(layouts := await broker.layouts(names)) < len(names):
        await asyncio.sleep(POLL_SECONDS)
    return layouts


def config_for(topic: str, replicas: int) -> dict[str, str]:
    if topic == BUDGETS_TOPIC:
        return _COMPACTED
    if not _is_history(topic):
        return _SHORT_LIVED_CONFIG | {"min.insync.replicas": "1"}
    # By default Kafka relies on replicas and never syncs, so with too few it is told to sync.
    if replicas >= REPLICAS:
        config = _HISTORY_CONFIG | {"min.insync.replicas": "2"}
    else:
        config = _HISTORY_CONFIG | {"min.insync.replicas": "1", "flush.messages": "1"}
    if topic in (Topic.ADMIN, *SPLIT_TOPICS):
        config["max.message.bytes"] = str(MAX_RECORD_BYTES)
    return config


def find_faults(topic: str, layout: TopicLayout, config: Mapping[str, str]) -> Iterator[str]:
    if layout.partitions != 1:
        yield f"has {layout.partitions} partitions and so no one order: delete it, or use a prefix"
    if not _is_history(topic):
        return
    for name, safe in _HISTORY_CONFIG.items():
        if config.get(name, safe) != safe:  # A broker does not list a feature that it lacks.
            yield f"has {name}={config[name]}: set {name}={safe}"
    if not _is_durable(layout, config):
        yield (
            "acknowledges one copy that is not yet on disk: set flush.messages=1, "
            "or min.insync.replicas=2 on three replicas"
        )
    largest = int(config.get("max.message.bytes", MAX_RECORD_BYTES))
    if largest < (MAX_RECORD_BYTES if topic == Topic.JOURNAL else BATCH_BYTES):
        yield f"cannot hold a large step: set max.message.bytes={MAX_RECORD_BYTES}"


def _is_durable(layout: TopicLayout, config: Mapping[str, str]) -> bool:
    """Redpanda has neither of Kafka's settings. It waits for a majority, and syncs by default."""
    majority = layout.replicas // 2 + 1
    copies = min(layout.replicas, int(config.get("min.insync.replicas", majority)))
    syncs = config.get("flush.messages", "1") == "1" and config.get("write.caching") != "true"
    return copies >= 2 or syncs


def _refuse_leaving_loopback(settings: KafkaSettings, hosts: Sequence[str]) -> None:
    """Clients also connect and log in to each advertised address, which must be as safe."""
    remote = [host for host in hosts if not is_loopback(host)]
    if remote and settings.tls is None and not settings.uses_tls:
        raise TenureError(
            f"Kafka at {settings.bootstrap} sends its clients to {remote[0]}, which is off "
            "loopback, with no TLS. Use a listener with TLS and set TENURE_KAFKA_TLS=1 or, on a "
            "network that you trust, set TENURE_KAFKA_TLS=0."
        )


def _is_history(topic: str) -> bool:
    return topic == DECISIONS_JSON or Topic(topic).is_history


def _refuse_unsafe(
    settings: KafkaSettings,
    layouts: Mapping[str, TopicLayout],
    configs: Mapping[str, Mapping[str, str]],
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


async def _refuse_partial_log(
    settings: KafkaSettings, broker: Broker, end: Callable[[Topic], Awaitable[int]]
) -> None:
    """With a new journal beside the old events, every job ever submitted would run again."""
    names = {settings.name(topic): topic for topic in _INTERDEPENDENT}
    used = [name for name in await broker.layouts(list(names)) if await end(names[name])]
    # Look again: another service may have made them all, and written, since the first look.
    missing = sorted(names.keys() - (await broker.layouts(list(names))).keys())
    if used and missing:
        raise TenureError(
            f"{' and '.join(missing)} is gone from {settings.bootstrap}, but {used[0]} still has "
            "records. Delete the remaining topics or choose another TENURE_KAFKA_PREFIX, then "
            "restore the journal with `tenure audit import`."
        )


async def _create(settings: KafkaSettings, broker: Broker, topics: Sequence[str]) -> None:
    replicas = settings.replicas or min(len(await broker.hosts()), REPLICAS)
    wanted = {settings.name(topic): config_for(topic, replicas) for topic in topics}
    admin = AIOKafkaAdminClient(
        bootstrap_servers=settings.bootstrap, **connection_options(settings)
    )
    try:
        await admin.start()
        for left_out in _LEFT_OUT:
            response = await admin.create_topics(
                [
                    NewTopic(name, 1, replicas, topic_configs=_without(config, left_out))
                    for name, config in wanted.items()
                ]
            )
            refusals = _refusals(response.topic_errors)
            if not (wanted := {name: wanted[name] for name in refusals}):
                return
    finally:
        await admin.close()
    name, message = refusals.popitem()
    raise TenureError(
        f"Kafka will not make {name}: {message} Set TENURE_KAFKA_REPLICAS if it asks for another "
        "number of replicas, or have the brokers allow that setting."
    )


def _without(config: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in config.items() if name not in names}


def _refusals(results: Sequence[tuple[str, int, str]]) -> dict[str, str]:
    """What the brokers said of each topic whose settings they refused. Other errors are raised."""
    for name, code, message in results:
        if code == errors.InvalidReplicationFactorError.errno:
            raise TenureError(
                f"Kafka will not make {name}: {message} Start more brokers, or set "
                "TENURE_KAFKA_REPLICAS."
            )
        # If the topic exists, another service has just created it.
        if code not in (errors.TopicAlreadyExistsError.errno, *_SETTING_REFUSED):
            raise_for(code, name)
    return {name: message for name, code, message in results if code in _SETTING_REFUSED}
