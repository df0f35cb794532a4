"""The routes by which a person says where and when they are notified, and sends a test."""

import asyncio
from math import ceil

from litestar import get, post
from litestar.params import JSONBody

from tenure.projections.sql.store.notifications import Recipient, Subscriber
from tenure.projections.sql.store.secrets import Owner, Scope
from tenure.schemas.errors import BadInput
from tenure.schemas.http.notifications import (
    Channel,
    Delivery,
    NotificationsRequest,
    NotificationsView,
)
from tenure.schemas.notifications import DEFAULT_EVENTS, parse_address, parse_event
from tenure.schemas.units import HOUR, seconds
from tenure.services.api.auth.roles import Action
from tenure.services.api.backend import Backend
from tenure.services.api.errors import Throttled
from tenure.services.api.notifications.channels import CHAT_SECRET, deliver, is_understood
from tenure.services.api.notifications.collector import require_address
from tenure.services.api.notifications.messages import TEST
from tenure.services.api.request import ApiRequest
from tenure.services.api.secrets.for_jobs import as_of_now

TESTS_PER_HOUR = 10
NOWHERE = "it can no longer be sent there. Set it again with `tenure notify set`."


@get("/notifications", action=Action.BE_NOTIFIED)
async def get_notifications(request: ApiRequest) -> NotificationsView:
    """Get where and when the caller is notified."""
    return await _view(request.backend, request.user.user)


@post("/notifications", action=Action.BE_NOTIFIED, status_code=200)
async def set_notifications(
    request: ApiRequest, data: JSONBody[NotificationsRequest]
) -> NotificationsView:
    """Change where and when the caller is notified. It holds for their live jobs too."""
    backend, user = request.backend, request.user.user
    site, chat = backend.cluster.config.notifications, Owner(Scope.CHAT, user)
    old = await backend.subscribers.find(user) or Subscriber()
    events = old.events
    if data.events is not None:
        events = tuple(dict.fromkeys(map(parse_event, data.events))) or DEFAULT_EVENTS
    if data.mail:
        require_address(site, parse_address(data.mail))
    if data.chat:
        if fault := site.find_chat_fault(data.chat):
            raise BadInput(fault)
        if not await is_understood(data.chat):
            raise BadInput("that URL is not whole, or not in Apprise's form. Copy it again.")
        await backend.secrets.put(chat, CHAT_SECRET, data.chat, user, as_of_now(backend))
    elif data.chat is not None:
        await backend.secrets.remove_all(chat)
    step = old.step if old.mail or old.has_chat else backend.follower.step
    await backend.subscribers.put(user, old.mail if data.mail is None else data.mail, events, step)
    return await _view(backend, user)


async def _view(backend: Backend, user: str) -> NotificationsView:
    person = await backend.subscribers.find(user) or Subscriber()
    has_server = bool(backend.cluster.config.notifications.mail_server)
    status = await backend.outbox.status(user)
    return NotificationsView(person.mail, person.has_chat, person.events, has_server, *status)


@post("/notifications/test", action=Action.BE_NOTIFIED, status_code=200)
async def test_notifications(request: ApiRequest) -> list[Delivery]:
    """Send a message now by each of the caller's channels, and say how each fared."""
    backend, user, now = request.backend, request.user.user, request.backend.follower.now()
    person = await backend.subscribers.find(user) or Subscriber()
    channels = [Channel.MAIL] * bool(person.mail) + [Channel.CHAT] * person.has_chat
    if not channels:
        raise BadInput("there is nowhere to send a test. Run `tenure notify set` first.")
    await backend.outbox.note_test(Recipient(user, "test", ""), now)
    tests = await backend.outbox.recent_messages(user, "test", since=now - HOUR)
    if len(tests) > TESTS_PER_HOUR:
        wait = ceil(seconds(tests[-TESTS_PER_HOUR] + HOUR - now))
        raise Throttled(f"that is over {TESTS_PER_HOUR} tests an hour. Wait {wait:,} s.", wait)
    sends = (deliver(backend, Recipient(user, each, ""), TEST) for each in channels)
    faults = [NOWHERE if fault is None else fault for fault in await asyncio.gather(*sends)]
    return list(map(Delivery, channels, faults))
