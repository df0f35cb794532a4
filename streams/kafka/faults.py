"""Bounds each call to Kafka in time, and turns its errors into ones that name a remedy."""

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
    settings: KafkaSettings, doing: str, patience: int = 1
) -> AsyncIterator[None]:
    """While a broker is down aiokafka retries for ever, whatever its own time-outs say."""
    with translating_errors(settings, doing):
        async with asyncio.timeout(patience * settings.timeout_seconds):
            yield


@contextmanager
def translating_errors(settings: KafkaSettings, doing: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise _translated(settings, doing, error) from error


def unavailable(settings: KafkaSettings, doing: str, cause: str) -> LogUnavailable:
    return LogUnavailable(
        f"cannot {doing}: Kafka at {settings.bootstrap} is unavailable ({cause}). "
        "See that its brokers are up, then try again."
    )


def _translated(settings: KafkaSettings, doing: str, error: Exception) -> TenureError:
    if isinstance(error, _FENCED):
        return LeadershipLost(
            "another decision service has taken the lead, or a commit took too long"
        )
    if isinstance(error, _FORBIDDEN):
        who = f"user {settings.user}" if settings.user else "this client"
        return TenureError(
            f"Kafka does not allow {who} to {doing} ({type(error).__name__}). "
            "Grant it its role with deploy/kafka-acls."
        )
    if isinstance(error, _TOO_LARGE):
        return BadInput(
            f"cannot {doing}: a record is larger than Kafka takes. Send less at once, or raise "
            "the topic's max.message.bytes with `kafka-configs.sh --alter`."
        )
    if isinstance(error, TimeoutError):
        return unavailable(settings, doing, "no answer in time")
    if isinstance(error, errors.KafkaConnectionError | OSError):
        return unavailable(settings, doing, "no connection")
    return unavailable(settings, doing, type(error).__name__)
