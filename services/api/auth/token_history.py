"""Copies each token's making and revoking from the store to the journal, and saves its last use.

Any program with the database may make or revoke a token, even while no scheduler runs. So the
journal's state has the last change that it recorded, and every API sends those that are later.
"""

import asyncio
import logging
from contextlib import suppress

from tenure.projections.sql.store.tokens import Tokens
from tenure.projections.state.cluster import Cluster
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.http.people import TokenView
from tenure.schemas.system.retry import backoff, retry
from tenure.schemas.times import wall_clock
from tenure.schemas.units import Millis
from tenure.services.api.auth.authentication import OpenRequests
from tenure.services.api.replica.write_path import EVENTS_AT_ONCE, EventWriter, error_in
from tenure.streams.events import encode_event
from tenure.streams.topics import Topic

POLL_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 300.0  # Each attempt during an outage leaves events for the next leader.
WAIT_SECONDS = 5.0
SAVE_USES_SECONDS = 60.0

logger = logging.getLogger(__name__)


class TokenHistory:
    def __init__(
        self, tokens: Tokens, writer: EventWriter, cluster: Cluster, open_requests: OpenRequests
    ) -> None:
        self._tokens = tokens
        self._writer = writer
        self._cluster = cluster
        self._is_wanted = asyncio.Event()
        self._next_round = asyncio.Event()  # Set when a round that has yet to begin is over.
        self._uses: dict[int, Millis] = {}  # by token, since they were last saved
        self._open_requests = open_requests

    async def record(self) -> None:
        """Wait until the journal has every change so far. In an outage, they get there later."""
        self._is_wanted.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._next_round.wait(), WAIT_SECONDS)

    async def record_periodically(self) -> None:
        while True:
            self._is_wanted.clear()
            this_round, self._next_round = self._next_round, asyncio.Event()
            pauses = backoff(POLL_SECONDS, LONGEST_PAUSE_SECONDS)
            await retry(self._send_changes, on=TenureError, pauses=pauses, logger=logger)
            this_round.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._is_wanted.wait()

    def note_use(self, token: TokenView) -> None:
        if token.job is None:
            self._uses[token.id] = wall_clock()

    async def save_uses(self) -> None:
        uses = self._uses | dict.fromkeys(self._open_requests.token_ids(), wall_clock())
        self._uses = {}
        try:
            await self._tokens.save_uses(uses)
        except Unavailable:
            self._uses = uses | self._uses

    async def save_uses_periodically(self) -> None:
        while True:
            await asyncio.sleep(SAVE_USES_SECONDS)
            await self.save_uses()

    async def _send_changes(self) -> None:
        if not self._cluster.config_state.version:  # A journal begins with its configuration.
            return
        try:
            changes = await self._tokens.changes_after(self._cluster.last_token_change)
        except Unavailable:  # Nothing was sent, so the next round need not be put off.
            return
        for start in range(0, len(changes), EVENTS_AT_ONCE):
            events = list(map(encode_event, changes[start : start + EVENTS_AT_ONCE]))
            advice = "Changes to tokens are in force, and will be recorded later."
            for decisions in await self._writer.send_all(Topic.ADMIN, events, advice):
                if error := error_in(decisions):
                    raise error
