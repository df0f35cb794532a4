"""Requests and responses about a person's notifications. None ever returns a chat's URL."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen


class Channel(StrEnum):
    MAIL = "mail"
    CHAT = "chat"


class NotificationsRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """A null leaves a setting as it is. An empty `mail` or `chat` removes that one."""

    mail: str | None = None
    chat: str | None = None
    events: tuple[str, ...] | None = None


class NotificationsView(Frozen, frozen=True):
    """`waiting` counts notifications that are not sent yet. `fault` is why one was not."""

    mail: str
    has_chat: bool
    events: tuple[str, ...]
    has_mail_server: bool
    waiting: int
    fault: str


class Delivery(Frozen, frozen=True):
    """How a test fared. With no `fault`, the mail server or the chat took the message."""

    channel: Channel
    fault: str = ""
