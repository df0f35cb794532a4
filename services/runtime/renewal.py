"""Serves a renewed certificate with no restart: when its files change, and at once on SIGHUP.

Open connections keep the certificate that they began with. Files that fail the checks of a start,
as they do while only one of them has been replaced, leave the last good certificate in use.
"""

import asyncio
import logging
import ssl
from contextlib import suppress
from pathlib import Path

from tenure.schemas.errors import BadInput, TenureError
from tenure.services.agent.blocking_call import wait_for_event
from tenure.services.client.home import Home
from tenure.services.runtime.certificate import Certificate, check_certificate
from tenure.services.runtime.listener import Listener, save_address
from tenure.services.runtime.process import hangups

POLL_SECONDS = 2.0

logger = logging.getLogger(__name__)


async def renew_certificate(listener: Listener, home: Home) -> None:
    """Runs until it is cancelled."""
    assert listener.certificate is not None
    first = served = listener.certificate

    def use_latest(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = served.context

    first.context.sni_callback = use_latest  # It is called even if the client sends no name.
    hangup, fault, loaded = hangups(), "", None
    while True:
        contents = await asyncio.to_thread(_contents, first)
        if contents != loaded or hangup.is_set():
            fault = "" if hangup.is_set() else fault
            hangup.clear()
            try:
                checked = await asyncio.to_thread(_check_again, first)
                save_address(listener, home)
            except TenureError as error:  # It is tried again, since it may only not be valid yet.
                if fault != (fault := str(error)):
                    logger.warning("the last good certificate stays in use: %s", fault)
            else:
                if loaded is not None:
                    logger.info("now serving the certificate that is in %s", first.chain)
                served, fault, loaded = checked, "", contents
        await wait_for_event(hangup, POLL_SECONDS)


def _contents(certificate: Certificate) -> dict[Path, bytes]:
    found = {}
    for file in filter(None, (certificate.chain, certificate.key, certificate.authority)):
        with suppress(OSError):
            found[file] = file.read_bytes()
    return found


def _check_again(old: Certificate) -> Certificate:
    """Clients know the API's name and where its authority is, so neither may change."""
    new = check_certificate(old.chain, old.key, old.authority, old.name, likely=())
    if new.authority != old.authority:
        raise BadInput(
            f"the system's authorities vouched for the last one, and do not for {old.chain}. "
            "If that is meant, give it to every host and client, and restart."
        )
    return new
