"""One post to a webhook.

The address is all that it takes to use a webhook, so no message here quotes it, nor an error that
might.
"""

import os
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp

REPLY_SECONDS = 20


async def post(webhook: str, body: Mapping[str, object], key: str) -> str:
    """Empty if the webhook took it, and else why it did not."""
    headers = {"Idempotency-Key": key}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REPLY_SECONDS)) as session,
            session.post(webhook, json=body, headers=headers, allow_redirects=False) as reply,
        ):
            was_taken = HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES
            return "" if was_taken else f"the webhook answered with status {reply.status}"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return f"the webhook {_trouble(error)}"


def _trouble(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"did not answer within {REPLY_SECONDS} s"
        case aiohttp.ClientSSLError():
            return "has no certificate that this machine trusts, or speaks no TLS"
        case aiohttp.ClientConnectorDNSError():
            return "has a host name that was not found"
        case OSError(errno=int(code)):
            return f"cannot be reached: {os.strerror(code)}"
        case ValueError():
            return "is no valid URL"
    return "hung up, or speaks no HTTP"
