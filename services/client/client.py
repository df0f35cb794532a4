"""`Client` and `AsyncClient`. They have the same calls, and differ only in how they wait."""

from typing import TYPE_CHECKING, Self

from tenure.services.client.base import BlockingClient
from tenure.services.client.calls.budgets import BudgetCalls
from tenure.services.client.calls.history import AsyncSubscription, HistoryCalls, Subscription
from tenure.services.client.calls.hosts import HostCalls
from tenure.services.client.calls.jobs import AsyncJob, Job, JobCalls
from tenure.services.client.calls.people import PeopleCalls
from tenure.services.client.calls.secrets import SecretCalls

if TYPE_CHECKING:
    from tenure.services.client.async_transport import AsyncTransport


class Client(
    BlockingClient,
    JobCalls[Job],
    HistoryCalls[Subscription],
    HostCalls,
    BudgetCalls,
    PeopleCalls,
    SecretCalls,
):
    """Talks to a cluster. Threads may share one.

    What is not given comes from TENURE_URL, TENURE_TOKEN and TENURE_CA_FILE, else from the home.
    `on_outage` is called when a wait or a follow has lost the cluster. By default that is logged.
    """

    _job_class = Job
    _subscription_class = Subscription


class AsyncClient(
    JobCalls[AsyncJob],
    HistoryCalls[AsyncSubscription],
    HostCalls,
    BudgetCalls,
    PeopleCalls,
    SecretCalls,
):
    """A `Client` whose calls are awaited. Use it in `async with`, or `close` it."""

    _job_class = AsyncJob
    _subscription_class = AsyncSubscription
    _transport: "AsyncTransport"

    def _open_transport(self) -> None:
        from tenure.services.client.async_transport import AsyncTransport  # aiohttp loads slowly.

        self._transport = AsyncTransport()

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
