"""The calls about secrets and notifications, which each person keeps for all of their jobs."""

from collections.abc import Iterable

from tenure.schemas.http.notifications import Delivery, NotificationsRequest, NotificationsView
from tenure.schemas.http.secrets import SecretChange, SecretRequest, SecretView
from tenure.schemas.options.declarations import OPTIONS
from tenure.schemas.secrets import check_secret_value, parse_secret_name
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call


class SecretCalls(BaseClient):
    @call
    async def set_secret(self, name: str, value: str, *, budget: str | None = None) -> SecretChange:
        """Set or replace a secret of the caller's, or of a budget that they manage."""
        check_secret_value(value)  # The errors of encoding a request would quote it.
        asked = request("POST", "secrets", SecretRequest(name, value, budget))
        return await self._ask(asked, SecretChange)

    @call
    async def secrets(self) -> list[SecretView]:
        """The secrets that the caller's jobs could get, without their values."""
        return await self._ask(request("GET", "secrets"), list[SecretView])

    @call
    async def remove_secret(self, name: str, *, budget: str | None = None) -> SecretChange:
        """Remove a secret. Waiting jobs that need it are held until it is set again."""
        asked = request("DELETE", "secrets", name=parse_secret_name(name), budget=budget)
        return await self._ask(asked, SecretChange, once=True)

    @call
    async def notifications(self) -> NotificationsView:
        """Where and when the caller is notified."""
        return await self._ask(request("GET", "notifications"), NotificationsView)

    @call
    async def set_notifications(
        self,
        *,
        mail: str | None = None,
        chat: str | None = None,
        events: str | Iterable[str] | None = None,
    ) -> NotificationsView:
        """Change the settings that are given. An empty `mail` or `chat` removes that one."""
        named = None if events is None else OPTIONS["notify"].kind.from_python(events)
        asked = request("POST", "notifications", NotificationsRequest(mail, chat, named))
        return await self._ask(asked, NotificationsView)

    @call
    async def test_notifications(self) -> list[Delivery]:
        """Send a message now by each of the caller's channels, and say how each fared."""
        asked = request("POST", "notifications/test", slow=True)
        return await self._ask(asked, list[Delivery], once=True)
