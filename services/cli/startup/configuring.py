"""Gives a cluster the configuration in its file, through the journal like any other change."""

import logging
from contextlib import aclosing
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.schemas.config import Config
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.events import ConfigChanged
from tenure.services.cli.startup.account import account
from tenure.streams.events import send
from tenure.streams.log import Log
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)


async def apply_config(
    log: Log, replica: Replica, config: Config | None, file: Path | None
) -> None:
    """With no `config` the cluster keeps its own. A decision service must be running."""
    await _settle(log, replica)
    # Even the defaults are written once: the first step gives a cluster its identity.
    if replica.head.step and config in (None, replica.cluster.config):
        return
    (offset,) = await send(log, [ConfigChanged(config or Config(), by=account())])
    for decision in await _answer(log, replica, offset):
        if isinstance(decision, Refuse) and decision.refusal is not Refusal.REPEATED:
            raise BadInput(
                f"{file} was refused: {decision.reason.rstrip('.')}. Nothing has changed, and "
                "running jobs go on. Mend the file, or start with the one from before."
            )
    if file is not None:
        logger.info("applied the budgets and policy in %s", file)


async def _settle(log: Log, replica: Replica) -> None:
    """A start that was killed may have left a change in the log. Compare only after it."""
    await replica.catch_up(log)
    unanswered = log.read(Topic.ADMIN, replica.inputs.get(Topic.ADMIN, 0))
    if offsets := [records[-1].offset async for records in unanswered]:
        await _answer(log, replica, offsets[-1])


async def _answer(log: Log, replica: Replica, offset: int) -> tuple[Decision, ...]:
    async with aclosing(replica.follow(log)) as steps:
        while True:
            for intake in (await anext(steps)).intakes:
                if (intake.topic, intake.offset) == (Topic.ADMIN, offset):
                    return intake.answer
