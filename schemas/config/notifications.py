"""The settings for mail and chat, in the table [notifications], and which chat URLs are allowed."""

import re
from collections.abc import Iterator
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.notifications import DOMAIN, MAILBOX

MAX_CHAT_URL_LENGTH = 1024

# Each of these services has one public address, which no part of the URL can change. The patterns
# are strict since Apprise reads options from a URL's query, and some of those name local files.
_PUBLIC_CHATS = {
    "Slack": r"https://hooks\.slack\.com/services/\w+/\w+/\w+",
    "Discord": r"https://discord(app)?\.com/api/webhooks/[0-9]+/[\w-]+",
    "Google Chat": r"https://chat\.googleapis\.com/v1/spaces/[\w-]+/messages"
    r"\?key=[\w-]+&token=[\w-]+(%3D|=)*",
    "Telegram": r"tgram://[0-9]+:[\w-]+/-?[0-9]+",
    "ntfy": r"https://ntfy\.sh/[\w-]+",
}
_PLAIN_PATH = r"[\w-]+(/[\w-]+)*/?"


class MailSecurity(StrEnum):
    AUTO = "auto"  # none on loopback, TLS on port 465, and otherwise STARTTLS
    STARTTLS = "starttls"
    TLS = "tls"
    NONE = "none"


class NotificationSettings(Frozen, frozen=True):
    """`mail_server` is HOST:PORT. Its password is in each API's TENURE_MAIL_PASSWORD.

    A chat's URL must be of a public service if `public_chats`, or start with one of `chat_urls`.
    """

    mail_server: str = ""
    mail_from: str = ""
    mail_user: str = ""
    mail_security: MailSecurity = MailSecurity.AUTO
    mail_domain: str = ""
    public_chats: bool = True
    chat_urls: tuple[str, ...] = ()

    def full_address(self, address: str) -> str:
        """The address, or a name at `mail_domain`. It is empty if mail cannot be sent there."""
        full = address if "@" in address else f"{address}@{self.mail_domain}"
        return full if self.mail_server and re.fullmatch(f"{MAILBOX}@{DOMAIN}", full) else ""

    def find_chat_fault(self, url: str) -> str | None:
        """The words never quote the URL, which is a secret."""
        public = _PUBLIC_CHATS if self.public_chats else {}
        patterns = [*public.values(), *(re.escape(each) + _PLAIN_PATH for each in self.chat_urls)]
        is_short = len(url) <= MAX_CHAT_URL_LENGTH
        if is_short and any(re.fullmatch(each, url, re.ASCII) for each in patterns):
            return None
        allowed = ", ".join([*public, *(f"{each}..." for each in self.chat_urls)]) or "none"
        return (
            f"that URL is not of a chat that this cluster posts to. Those are: {allowed}. Give it "
            "with no options added, or ask an operator to add to chat_urls in [notifications]."
        )


def notification_faults(settings: NotificationSettings) -> Iterator[str]:
    if settings.mail_server:
        server = re.fullmatch(f"{DOMAIN}:([0-9]{{1,5}})", settings.mail_server)
        if not (server and 0 < int(server[1]) <= 65535):
            yield 'mail_server is not a host and a port. Write it like "smtp.example.org:587".'
        if not re.fullmatch(f"{MAILBOX}@{DOMAIN}", settings.mail_from):
            yield 'mail_server needs a mail_from. Write it like "tenure@example.org".'
    if not re.fullmatch(f"({DOMAIN})?", settings.mail_domain):
        yield 'mail_domain is not a domain. Write it like "example.org".'
    if not settings.mail_user.isprintable():
        yield "mail_user has an unprintable character. Remove it."
    for prefix in settings.chat_urls:
        if not re.fullmatch(r"[a-z][a-z0-9]*://[^\s/@\\?#]+/([^\s?#]*/)?", prefix):
            yield (
                f"{prefix[:80]!r} in chat_urls is not the start of a URL. "
                "Write it like mmosts://chat.example.org/, with the last slash."
            )
