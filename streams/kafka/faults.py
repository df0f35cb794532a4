"""Puts a timeout on each call to Kafka, and turns its errors into ones that name a remedy."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from aiokafka import errors

from tenure.schemas.errors import BadInput, TenureError
from tenure.streams.kafka.settings import KafkaSettings
from tenure.streams.log import LeadershipLost, LogUnavailable

_FORBIDDEN = (
    errors.ClusterAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)
_FENCED = (errors.ProducerFenced, errors.InvalidProducerEpoch)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


@asynccontextmanager
async def with_timeout(
    settings: KafkaSettings, action: str, multiple: int = 1
) -> AsyncIterator[None]:
    """While a broker is down, aiokafka retries for ever, whatever its own timeouts say."""
    with translating_errors(settings, action):
        async with asyncio.timeout(multiple * settings.timeout_seconds):
            yield


@contextmanager
def translating_errors(settings: KafkaSettings, action: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise _translated(settings, action, error) from error


def unavailable(settings: KafkaSettings, action: str, cause: str) -> LogUnavailable:
    return LogUnavailable(
        f"cannot {action}: Kafka at {settings.bootstrap} is unavailable ({cause}). "
        "See that its brokers are up, then try again."
    )


def _translated(settings: KafkaSettings, action: str, error: Exception) -> TenureError:
    if isinstance(error, _FENCED):
        return LeadershipLost(
            "another decision service has taken the lead, or a commit took too long"
        )
    if isinstance(error, _FORBIDDEN):
        who = f"user {settings.user}" if settings.user else "this client"
        return TenureError(
            f"Kafka does not allow {who} to {action} ({type(error).__name__}). "
            "Grant it its role with kafka-acls, which `tenure recipes DIR` writes out."
        )
    if isinstance(error, _TOO_LARGE):
        return BadInput(
            f"cannot {action}: a record is larger than Kafka takes. Send less at once, or raise "
            "the topic's max.message.bytes with `kafka-configs.sh --alter`."
        )
    if isinstance(error, TimeoutError):
        return unavailable(settings, action, "no answer in time")
    if isinstance(error, errors.KafkaConnectionError | OSError):
        return unavailable(settings, action, "no connection")
    return unavailable(settings, action, type(error).__name__)
