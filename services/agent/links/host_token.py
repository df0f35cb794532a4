"""The token with which an agent calls the API, and how it is replaced while the agent runs.

The agent is given its host's own token, or a join token. A file that holds either is read again
when it changes, and a new token is used only once the API has accepted it.

With a join token the agent makes up its host's token itself. It saves the secret as `NAME~next`,
asks the API to accept its hash, and then renames the file to `NAME`. A rotation takes the same
steps. So wherever the agent is killed, one of the two files has the secret that the API knows.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.tokens import JOIN_PREFIX, TokenClaim, digest_of, new_secret
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.system.text_files import read_lines
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.links.link import FILE_SECONDS, Rejected, TokenRefused
from tenure.services.agent.supervisor.run_folder import sync_folders

T = TypeVar("T")
Send = Callable[[str, str, object, str], Awaitable[bytes]]  # a method, route, body and token

MAX_FILE_LINES = 100
JOINED = JOIN_PREFIX  # It stands for the join token that an earlier agent was given.
HOW_TO_GET_ONE = (
    "An administrator makes one with `tenure token create --host NAME`, "
    "or for any new host with `tenure token create --join`."
)

logger = logging.getLogger(__name__)


def saved_token_file(state_folder: Path, host: str) -> Path:
    return state_folder.absolute() / "tokens" / host


def read_token_file(file: Path) -> str:
    return checked_token("".join(islice(read_lines(file), MAX_FILE_LINES)), str(file))


def checked_token(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise BadInput(f"{source} must hold a token and nothing else. {HOW_TO_GET_ONE}")
    return text.strip()


class HostToken:
    def __init__(
        self, given: str, host: str = "", state_folder: Path = Path(), file: Path | None = None
    ) -> None:
        """`file` is where `given` came from. Only a join token needs the state folder."""
        self.secret = "" if given.startswith(JOIN_PREFIX) else given
        # A pipe can be read only once.
        self.file = file if file and (file.is_file() or given == JOINED) else None
        self._given = self._tried = given
        self._used_join_token = JOINED
        self._host = host
        self._saved = saved_token_file(state_folder, host)
        self._next = Path(f"{self._saved}~next")
        self._files = BlockingCaller()

    def why_refused(self) -> str:
        where = f"in {self.file}" if self.file else "that this agent was given"
        if not self._given.startswith(JOIN_PREFIX):
            what = f"the token {where}"
        elif self._used_join_token == self._given:
            what = f"the token that {self._host} got by joining"
        else:
            what = f"the join token {where}"
        remedy = f"Put a new one in {self.file}" if self.file else "Start it with a new one"
        return (
            f"the cluster does not know {what}, or it has expired or was revoked. {remedy}: "
            f"`tenure token create --host {self._host or 'NAME'}` makes one for this host, and "
            "`tenure token create --join` one for hosts that are new."
        )

    async def renew(self, send: Send, is_needed: bool) -> None:
        """Does nothing while the file is unchanged, unless a new token `is_needed`."""
        if self.file is not None:
            try:
                self._given = await self._on_disk(partial(read_token_file, self.file))
            except BadInput:  # A join token is not needed again, so its file may be deleted.
                if not self._given.startswith(JOIN_PREFIX):
                    raise
        if self._given == self._tried and not is_needed:
            return
        try:
            if self._given.startswith(JOIN_PREFIX):
                await self._use_joined(send)
            elif self._given != self.secret:
                await self._use_given(send)
        except Rejected:
            self._tried = self._given
            raise
        self._tried = self._given

    async def _use_given(self, send: Send) -> None:
        if (token := await _identify(send, self._given)) is None:
            raise Rejected(self.why_refused())
        if token.role is not Role.ADMIN and (token.role, token.user) != (Role.AGENT, self._host):
            raise Rejected(
                f"the token in {self.file} is {token.user}'s ({token.role}), so it is not used. "
                f"Make one with `tenure token create --host {self._host}`."
            )
        self.secret = self._given
        logger.info("%s now uses token %d, from %s", self._host, token.id, self.file)

    async def _use_joined(self, send: Send) -> None:
        for file in (self._next, self._saved):
            secret = await self._on_disk(partial(_read, file))
            if secret and (token := await _identify(send, secret)):
                await self._adopt(secret, file)
                if token.rotation_asked is not None:
                    await self._claim(send, secret)
                return
        # Otherwise a host that was revoked and then removed would come back by itself.
        if self._given == self._used_join_token:
            raise Rejected(self.why_refused())
        await self._claim(send, self._given)

    async def _claim(self, send: Send, with_token: str) -> None:
        secret = await self._on_disk(self._next_secret)
        claim = TokenClaim(digest_of(secret))
        try:
            await send("POST", f"agent/{self._host}/token", claim, with_token)
        except TokenRefused:  # An earlier request of ours may just have replaced that token.
            raise Rejected(self.why_refused()) from None
        except Rejected:  # The secret may be one that was granted and has since been revoked.
            await self._on_disk(self._next.unlink)
            raise
        await self._adopt(secret, self._next)
        logger.info("%s has a new token of its own, in %s", self._host, self._saved)

    async def _adopt(self, secret: str, file: Path) -> None:
        self.secret, self._used_join_token = secret, self._given
        if file != self._saved:
            await self._on_disk(partial(file.replace, self._saved))

    def _next_secret(self) -> str:
        """An earlier one is kept, since a request for it may still be on its way."""
        if not (secret := _read(self._next)):
            folder = self._next.parent
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folders(folder, folder.parent)  # The last rename must reach the disk first.
            with atomic_write(self._next) as file:
                file.write(f"{(secret := new_secret())}\n".encode())
        sync_folders(self._next.parent)
        return secret

    async def _on_disk(self, work: Callable[[], T]) -> T:
        return await self._files.call(work, FILE_SECONDS)


async def _identify(send: Send, secret: str) -> TokenView | None:
    try:
        return msgspec.json.decode(await send("GET", "tokens/self", None, secret), type=TokenView)
    except (TokenRefused, ValueError):
        return None


def _read(file: Path) -> str:
    return read_token_file(file) if file.exists() else ""
