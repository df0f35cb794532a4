"""The administrator's token that a home keeps, for the account that runs the cluster."""

import logging
import shlex
from contextlib import aclosing
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.cluster import Config
from tenure.schemas.decisions import Decision, Refusal, Refuse
from tenure.schemas.errors import BadInput
from tenure.schemas.events import ConfigChanged
from tenure.schemas.http.people import Role, TokenRequest
from tenure.schemas.system.accounts import own_account
from tenure.services.client.home import Home
from tenure.services.runtime.home_files import make_private_folder, write_private
from tenure.streams.events import send
from tenure.streams.log import Log
from tenure.streams.topics import Topic


async def saved_admin_token(home: Home, database: Database) -> str | None:
    """The home's token, if this database knows it as an administrator's."""
    try:
        secret = home.token_file.read_text().strip()
    except (OSError, UnicodeError):
        return None
    found = await Tokens(database).find(secret)
    return secret if found is not None and found.role is Role.ADMIN else None


async def admin_token(home: Home, database: Database) -> str:
    """The same at every start, unless it was revoked or its file is gone."""
    if (secret := await saved_admin_token(home, database)) is None:
        secret = (await Tokens(database).create(TokenRequest(own_account(), Role.ADMIN))).secret
        assert secret is not None
        make_private_folder(home.path)
        write_private(home.token_file, f"{secret}\n".encode())
    return secret


# MERGED: Gives a new cluster the configuration in its file. From then on the journal has the say.

logger = logging.getLogger(__name__)


async def seed_config(log: Log, replica: Replica, config: Config | None, file: Path | None) -> None:
    """A decision service must be running."""
    await _settle(log, replica)
    charter = replica.cluster.config_state
    if not charter.version:  # Even the defaults are written: a first step is a cluster's identity.
        await _seed(log, replica, config or Config(), file)
    if config not in (None, charter.applied):
        logger.warning(
            "%s differs from what this cluster was last given, and --config only seeds a new one. "
            "To see the difference and apply it: tenure apply %s",
            *(file, shlex.quote(str(file))),
        )


async def _seed(log: Log, replica: Replica, config: Config, file: Path | None) -> None:
    """Of several services that start together, the first seeds and the others meet a conflict."""
    (offset,) = await send(log, [ConfigChanged(config, by=own_account(), version=0)])
    decision, *_ = await _answer(log, replica, offset)
    if not isinstance(decision, Refuse):
        if file is not None:
            logger.info("applied the budgets and policy in %s", file)
    elif decision.refusal is not Refusal.REPEATED and not replica.cluster.config_state.version:
        raise BadInput(f"{file} was refused: {decision.reason.rstrip('.')}. Mend the file.")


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
