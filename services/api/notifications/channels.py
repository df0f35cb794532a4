"""Sends one message by mail or to a chat, through Apprise, which is loaded on first use.

Each send has a thread of its own, so a server that hangs delays neither the API nor its shutdown.
"""

import asyncio
import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast
from urllib.parse import quote

from tenure.projections.sql.store.notifications import Recipient, Subscriber
from tenure.projections.sql.store.secrets import Owner, Scope
from tenure.schemas.config.notifications import MailSecurity, NotificationSettings
from tenure.schemas.http.credentials import MAIL_PASSWORD
from tenure.schemas.http.notifications import Channel
from tenure.schemas.system.loopback import is_loopback
from tenure.services.api.backend import Backend
from tenure.services.api.notifications.collector import mail_address
from tenure.services.api.notifications.messages import Message

if TYPE_CHECKING:
    from apprise import Apprise
    from apprise.plugins.email import NotifyEmail

T = TypeVar("T")

CHAT_SECRET = "url"  # its name among the secrets of the scope `CHAT`
TLS_PORT = "465"
SEPARATOR_LENGTH = 20  # Apprise may join the subject to the body, with a little markup.
_MODES = {MailSecurity.NONE: "insecure", MailSecurity.TLS: "ssl", MailSecurity.STARTTLS: "starttls"}
# A space of no width keeps a job's name or output from mentioning everyone, or closing a markup.
_INERT = str.maketrans({mark: f"{mark}\N{ZERO WIDTH SPACE}" for mark in "@<"})


async def deliver(backend: Backend, to: Recipient, message: Message) -> str | None:
    """Return "" if it was taken, or else why not. None means that there is nowhere to send it."""
    site = backend.cluster.config.notifications
    if to.channel == Channel.MAIL:
        person = await backend.subscribers.find(to.user) or Subscriber()
        address = mail_address(site, to, person)
        return await _in_thread(partial(_send_mail, site, address, message)) if address else None
    found = await backend.secrets.values([Owner(Scope.CHAT, to.user)], [CHAT_SECRET])
    if not (url := found.get(CHAT_SECRET)):
        return None
    return site.find_chat_fault(url) or await _in_thread(partial(_send_chat, url, message))


async def is_understood(url: str) -> bool:
    return bool(await _in_thread(partial(_apprise_for, url)))


def _send_mail(site: NotificationSettings, address: str, message: Message) -> str:
    host, _, port = site.mail_server.partition(":")
    security = site.mail_security
    if security is MailSecurity.AUTO:
        plain_or_upgraded = MailSecurity.NONE if is_loopback(host) else MailSecurity.STARTTLS
        security = MailSecurity.TLS if port == TLS_PORT else plain_or_upgraded
    options = {"schema": "mailto", "host": host, "port": port, "smtp_host": host, "format": "text"}
    options |= {"secure_mode": _MODES[security], "from_addr": "replaced@below.invalid"}
    if site.mail_user:
        if not (password := os.environ.get(MAIL_PASSWORD)):
            return f"the API has no {MAIL_PASSWORD} for mail_user. Tell an operator."
        options |= {"user": quote(site.mail_user), "password": quote(password)}  # It unquotes them.
    apprise = _apprise_for(options)
    # Its parser reads o'name@example.org as name@example.org, and refuses a short domain.
    service = cast("NotifyEmail", apprise[0])
    service.from_addr, service.targets = [False, site.mail_from], [(False, address)]
    if (log := _send(apprise, message)) is None:
        return ""
    causes = re.findall(r"(?m)^Socket Exception: (.{1,200})", log)
    cause = f": {causes[-1].rstrip('.')}" if causes else ""
    return f"the mail server {site.mail_server} did not take the mail to {address}{cause}."


def _send_chat(url: str, message: Message) -> str:
    """Apprise's log may quote the URL, so only a status is taken from it."""
    inert = Message(*(part.translate(_INERT) for part in message))
    if (log := _send(_apprise_for(url), inert)) is None:
        return ""
    status = re.search(r"error=([0-9]{3})\b", log)
    cause = f"answered with status {status[1]}" if status else "did not take the message"
    return f"the chat {cause}. Check its URL, and that the API's machine can reach it."


def _send(apprise: "Apprise", message: Message) -> str | None:
    """None if the message was taken, or else what Apprise logged."""
    log: list[str] = []
    for service in apprise:  # Discord, for one, refuses a message that is over its limit.
        message = message.within(service.body_maxlen - SEPARATOR_LENGTH)
    was_taken = apprise.notify(
        message.body,
        message.subject,
        body_format="text",
        log_callback=lambda entry, _: log.append(entry.message),
        log_level=logging.DEBUG,
    )
    return None if was_taken else "\n".join(log)


def _apprise_for(service: str | dict[str, str]) -> "Apprise":
    """It is empty if Apprise does not understand the URL or the options."""
    from apprise import Apprise, AppriseAsset

    logger = logging.getLogger("apprise")
    logger.propagate = False  # Its lines hold URLs and messages, so they stay out of our log.
    logger.setLevel(logging.DEBUG)  # It gives a mail server's answer only at this level.
    # A redirect could lead to an address that is not allowed.
    asset = AppriseAsset(app_id="Tenure", app_desc="Tenure", http_redirects=False, async_mode=False)
    apprise = Apprise(asset=asset)
    apprise.add([service])
    return apprise


async def _in_thread(work: Callable[[], T]) -> T:
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="notification", daemon=True).start()
    return await asyncio.wrap_future(result)
