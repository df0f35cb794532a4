"""One connection to any broker, and what it knows of some topics.

aiokafka's clients hide why a login failed, and ask in a way that may create the topic.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.admin import DescribeConfigsRequest

from tenure.schemas.errors import BadInput
from tenure.streams.kafka.clients import connection_options
from tenure.streams.kafka.faults import unavailable
from tenure.streams.kafka.metadata import Metadata
from tenure.streams.kafka.settings import KafkaSettings

_TOPIC_RESOURCE = 2
_LOGIN_FAULTS = (
    errors.AuthenticationFailedError,
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


class TopicLayout(NamedTuple):
    """`id` is Kafka's own. A topic that is deleted and made again gets another."""

    id: str
    partitions: int
    replicas: int


class Broker:
    def __init__(self, link: Any) -> None:
        self._link = link

    async def hosts(self) -> list[str]:
        """Where each live broker tells clients to reach it."""
        return [host for _, host, *_ in (await self._link.send(Metadata([]))).brokers]

    async def layouts(self, names: Sequence[str]) -> dict[str, TopicLayout]:
        """Of those topics that exist."""
        found = {}
        response = await self._link.send(Metadata(names))
        for code, name, topic_id, _, partitions, *_ in response.topics:
            if code == errors.UnknownTopicOrPartitionError.errno:
                continue
            raise_for(code, name)
            _, _, _, _, replicas, *_ = partitions[0]
            found[name] = TopicLayout(topic_id, len(partitions), len(replicas))
        return found

    async def configs(self, names: Sequence[str]) -> dict[str, dict[str, str]]:
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, None) for name in names])
        found = {}
        for code, _, _, name, entries in (await self._link.send(request)).resources:
            raise_for(code, name)
            found[name] = {key: value for key, value, *_ in entries if value is not None}
        return found


def raise_for(code: int, about: str) -> None:
    """Requests about topics give error codes, and raise nothing."""
    if code:
        raise errors.for_code(code)(about)


@asynccontextmanager
async def any_broker(settings: KafkaSettings) -> AsyncIterator[Broker]:
    link = await _connect(settings)
    try:
        yield Broker(link)
    finally:
        link.close()


async def _connect(settings: KafkaSettings) -> Any:
    cause = ""
    for host, port, _ in collect_hosts(settings.bootstrap):
        try:
            link = await create_conn(host, port, **connection_options(settings))
            await link.send(Metadata([]))  # A broker that wants a login hangs up only now.
            return link
        except _LOGIN_FAULTS as error:
            raise BadInput(
                f"Kafka at {host}:{port} refused the login of {settings.user} with "
                f"{settings.mechanism}. Check TENURE_KAFKA_USER, its password and "
                "TENURE_KAFKA_MECHANISM."
            ) from error
        except ssl.SSLCertVerificationError as error:
            raise BadInput(
                f"cannot trust Kafka at {host}:{port}: {error.verify_message}. Name its authority "
                "in TENURE_KAFKA_CA_FILE, and use a host name that its certificate has."
            ) from error
        except NotImplementedError as error:  # They share no version of the request.
            raise BadInput(
                f"Kafka at {host}:{port} is too old to give its topics ids. Use 2.8 or later."
            ) from error
        except (OSError, errors.KafkaError, asyncio.IncompleteReadError) as error:
            cause = _cause(settings, error)
    raise unavailable(settings, "open the log", cause)


def _cause(settings: KafkaSettings, error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if not isinstance(error, errors.KafkaError | ssl.SSLError | ConnectionResetError):
        return "no connection"
    if settings.tls is None and settings.uses_tls:
        return (
            "it hung up, as it does if it has no TLS or wants a TENURE_KAFKA_USER. TLS is the "
            "default off loopback: on a network that you trust, set TENURE_KAFKA_TLS=0"
        )
    return "it hung up, as it does if TENURE_KAFKA_TLS or TENURE_KAFKA_USER is wrong"
