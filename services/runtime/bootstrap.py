"""Gives a new cluster its administrator's token and its first configuration.

From then on the configuration is in the journal, and only `tenure apply` changes it.
"""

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

logger = logging.getLogger(__name__)


async def saved_admin_token(home: Home, database: Database) -> str | None:
    """The token in the home, if this database knows it as an administrator's."""
    try:
        secret = home.token_file.read_text().strip()
    except (OSError, UnicodeError):
        return None
    found = await Tokens(database).find(secret)
    return secret if found is not None and found.role is Role.ADMIN else None


async def admin_token(home: Home, database: Database) -> str:
    """Return the saved token. Create and save a new one if it was revoked or its file is gone."""
    if (secret := await saved_admin_token(home, database)) is None:
        request, note = TokenRequest(own_account(), Role.ADMIN), "with access to the database"
        secret = (await Tokens(database).create(request, request.user, note)).secret
        assert secret is not None
        make_private_folder(home.path)
        write_private(home.token_file, f"{secret}\n".encode())
    return secret


async def seed_config(log: Log, replica: Replica, config: Config | None, file: Path | None) -> None:
    """Configure a cluster that has no configuration yet. A decision service must be running."""
    await _wait_for_pending_events(log, replica)
    state = replica.cluster.config_state
    if not state.version:  # Defaults are written too, as the first step identifies the cluster.
        await _seed(log, replica, config or Config(), file)
    if config not in (None, state.applied):
        logger.warning(
            "%s differs from what this cluster was last given, and --config only seeds a new one. "
            "To see the difference and apply it: tenure apply %s",
            *(file, shlex.quote(str(file))),
        )


async def _seed(log: Log, replica: Replica, config: Config, file: Path | None) -> None:
    """If several services start together, the first one's event wins and the rest are refused."""
    (offset,) = await send(log, [ConfigChanged(config, by=own_account(), version=0)])
    decision, *_ = await _wait_for_decisions(log, replica, offset)
    if not isinstance(decision, Refuse):
        if file is not None:
            logger.info("applied the budgets and policy in %s", file)
    elif decision.refusal is not Refusal.REPEATED and not replica.cluster.config_state.version:
        raise BadInput(f"{file} was refused: {decision.reason.rstrip('.')}. Correct the file.")


async def _wait_for_pending_events(log: Log, replica: Replica) -> None:
    """An earlier start may have been killed after it sent a configuration, which must count."""
    await replica.catch_up(log)
    pending = log.read(Topic.ADMIN, replica.inputs.get(Topic.ADMIN, 0))
    if offsets := [records[-1].offset async for records in pending]:
        await _wait_for_decisions(log, replica, offsets[-1])


async def _wait_for_decisions(log: Log, replica: Replica, offset: int) -> tuple[Decision, ...]:
    async with aclosing(replica.follow(log)) as steps:
        while True:
            for intake in (await anext(steps)).intakes:
                if (intake.topic, intake.offset) == (Topic.ADMIN, offset):
                    return intake.answer
