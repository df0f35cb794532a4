"""The certificates that an agent trusts for the API, read again when their file changes.

New contents are used only once they have vouched for the API. So the file may be replaced before
the API's certificate or after it, and a half-written file cuts no host off.
"""

import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.links.link import FILE_SECONDS, Rejected

Tls = ssl.SSLContext | bool  # With True, aiohttp trusts the system's authorities.


class Untrusted(Rejected):
    """No secure connection was made, so nothing was sent."""


class Trust:
    def __init__(self, file: Path | None) -> None:
        self.context: Tls = True if file is None else _load(file)
        self._file = file
        self._in_use = self._tried = self._contents()
        self._files = BlockingCaller()  # The file may be on NFS.

    async def renew(self, connect: Callable[[Tls], Awaitable[object]], is_needed: bool) -> None:
        """Contents that were refused are tried again only if that `is_needed`."""
        if self._file is None:
            return
        contents = await self._files.call(self._contents, FILE_SECONDS)
        if contents == self._in_use or (contents == self._tried and not is_needed):
            return
        try:
            context = await self._files.call(partial(_load, self._file), FILE_SECONDS)
            await connect(context)
        except (BadInput, Untrusted) as error:
            self._tried = contents
            raise Rejected(
                f"{self._file} has changed, and its earlier contents stay in use for now: {error}"
            ) from error
        self.context, self._in_use, self._tried = context, contents, contents

    def _contents(self) -> bytes:
        """A pipe can be read only once, so it never changes."""
        try:
            return self._file.read_bytes() if self._file and self._file.is_file() else b""
        except OSError:
            return b""


def _load(file: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise BadInput(
            f"cannot read a certificate from {file}: {error.strerror}. "
            "Name the PEM file of the authority that signed the API's certificate."
        ) from error
