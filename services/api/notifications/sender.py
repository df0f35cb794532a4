"""The loop in each API that fills the outbox, and sends what is due in it.

All that waits for one recipient goes out as one message. After a few messages in an hour, the pause
between them grows, so a burst of failures makes longer messages and not more of them.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from tenure.projections.sql.store.notifications import Claim, Recipient
from tenure.schemas.errors import Unavailable
from tenure.schemas.units import DAY, HOUR, MINUTE, SECOND, Millis, seconds
from tenure.schemas.wording import plural
from tenure.services.api.backend import Backend
from tenure.services.api.notifications.channels import deliver
from tenure.services.api.notifications.collector import collect, is_live
from tenure.services.api.notifications.messages import compose

PASS_SECONDS = 2.0
SHUTDOWN_SECONDS = 5.0
IDLE_PASS_EVERY = 15 * SECOND  # to take over from an API that died
TIDY_EVERY = HOUR
CLAIMED_FOR = 30 * SECOND  # A sender renews its claim while it lives.
SENDS_PER_CHANNEL = 8  # at once; each channel has its own, so that a dead one delays no other

PROMPT_MESSAGES_PER_HOUR = 10  # for each person and channel
FIRST_PAUSE, LONGEST_PAUSE = MINUTE, 15 * MINUTE
FIRST_RETRY, LONGEST_RETRY = 2 * SECOND, 5 * MINUTE
TRIED_FOR = 3 * DAY

logger = logging.getLogger(__name__)


def next_message_at(recent: Sequence[Millis]) -> Millis:
    """When a person may get another message, given the times of those in the last hour."""
    excess = len(recent) - PROMPT_MESSAGES_PER_HOUR
    return 0 if excess < 0 else recent[-1] + min(FIRST_PAUSE << excess, LONGEST_PAUSE)


class NotificationSender:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outbox = backend.outbox
        self._now = backend.follower.now
        self._first_step = backend.follower.step  # where to begin if the store has no position
        self._collected_step = -1
        self._look_at = self._tidy_at = 0
        self._sending: dict[tuple[str, str], asyncio.Task[None]] = {}  # by user and channel

    async def run(self) -> None:
        try:
            while True:
                for work in (self._collect, self._send_due, self._tidy):
                    try:
                        await work()
                    except Unavailable as error:  # The API's health reports such an outage.
                        logger.debug("notifications wait: %s", error)
                    except Exception:
                        logger.exception("notifications have failed, and are tried again")
                await asyncio.sleep(PASS_SECONDS)
        finally:
            await self._stop_sending()

    async def _stop_sending(self) -> None:
        """A message that was taken but not recorded would be sent again, so wait a little."""
        try:
            if self._sending:
                await asyncio.wait(self._sending.values(), timeout=SHUTDOWN_SECONDS)
        finally:
            for task in self._sending.values():
                task.cancel()

    async def _collect(self) -> None:
        # A store that waits for an import must stay empty, so step 0 is not recorded.
        if (step := self._backend.follower.step) in (0, self._collected_step):
            return
        if (position := await self._outbox.position()) is None:
            await self._outbox.add([], position := self._first_step)
        if position < step:
            await collect(self._backend, position, step)
        self._collected_step, self._look_at = step, 0

    async def _send_due(self) -> None:
        if (now := self._now()) < self._look_at:
            return
        waiting = await self._outbox.next_due()
        self._look_at = 0 if waiting else now + IDLE_PASS_EVERY
        self._sending = {key: task for key, task in self._sending.items() if not task.done()}
        for to, due in waiting.items():
            key = to.user, to.channel
            is_full = sum(each == to.channel for _, each in self._sending) >= SENDS_PER_CHANNEL
            if due <= now and key not in self._sending and not is_full:
                recent = await self._outbox.recent_messages(*key, since=now - HOUR)
                if next_message_at(recent) <= now:
                    self._sending[key] = asyncio.create_task(self._send(to))

    async def _send(self, to: Recipient) -> None:
        """If this fails, the claim runs out, and the message is tried again."""
        try:
            if claim := await self._outbox.claim(to, self._now(), self._now() + CLAIMED_FOR):
                await self._record(to, claim, await self._deliver_renewing(claim, to))
        except Unavailable as error:
            logger.warning("a message to %s waits: %s", to.user, error)
        except Exception:
            logger.exception("a message to %s has failed, and is tried again", to.user)

    async def _deliver_renewing(self, claim: Claim, to: Recipient) -> str | None:
        sending = asyncio.create_task(self._deliver(claim, to))
        try:
            while not (await asyncio.wait([sending], timeout=seconds(CLAIMED_FOR) / 3))[0]:
                await self._outbox.extend(claim, self._now() + CLAIMED_FOR)
        finally:
            sending.cancel()
        return sending.result()

    async def _deliver(self, claim: Claim, to: Recipient) -> str | None:
        try:
            return await deliver(
                self._backend, to, await compose(self._backend, claim.notifications)
            )
        except Unavailable as error:
            return str(error)
        except Exception:
            logger.exception("a message to %s could not be made", to.user)
            return "the API could not make the message. Have an operator read its log."

    async def _record(self, to: Recipient, claim: Claim, fault: str | None) -> None:
        if not fault:
            await self._outbox.finish(claim, self._now())
            return
        if not claim.tries:
            logger.warning("a message to %s waits, and is tried again: %s", to.user, fault)
        pause = min(FIRST_RETRY << min(claim.tries, 20), LONGEST_RETRY)
        await self._outbox.postpone(claim, self._now() + pause, fault)

    async def _tidy(self) -> None:
        if (now := self._now()) < self._tidy_at:
            return
        self._tidy_at = now + TIDY_EVERY
        if count := await self._outbox.give_up(now - TRIED_FOR, now):
            logger.error("gave up on %s that no server took", plural(count, "notification"))
        await self._outbox.expire(partial(is_live, self._backend.cluster), now)
