"""A direct connection to any one broker, for asking about topics.

aiokafka's clients will not do: they hide why a login failed, and asking them may create the topic.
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
    """`id` is Kafka's own. A topic that is deleted and created again gets a new one."""

    id: str
    partitions: int
    replicas: int


class Broker:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def hosts(self) -> list[str]:
        """The advertised host name of each live broker."""
        return [host for _, host, *_ in (await self._connection.send(Metadata([]))).brokers]

    async def layouts(self, names: Sequence[str]) -> dict[str, TopicLayout]:
        """Topics that do not exist are left out."""
        found = {}
        response = await self._connection.send(Metadata(names))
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
        for code, _, _, name, entries in (await self._connection.send(request)).resources:
            raise_for(code, name)
            found[name] = {key: value for key, value, *_ in entries if value is not None}
        return found


def raise_for(code: int, about: str) -> None:
    """Raise the error for a code in a response, since aiokafka does not."""
    if code:
        raise errors.for_code(code)(about)


@asynccontextmanager
async def any_broker(settings: KafkaSettings) -> AsyncIterator[Broker]:
    connection = await _connect(settings)
    try:
        yield Broker(connection)
    finally:
        connection.close()


async def _connect(settings: KafkaSettings) -> Any:
    cause = ""
    for host, port, _ in collect_hosts(settings.bootstrap):
        try:
            connection = await create_conn(host, port, **connection_options(settings))
            await connection.send(Metadata([]))  # A broker that wants a login hangs up only now.
            return connection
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
        except NotImplementedError as error:  # The broker lacks this version of the request.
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
