"""What is done about the cluster's keys before an API starts."""

import logging

from tenure.projections.sql.database import Database
from tenure.projections.sql.store import encryption
from tenure.projections.sql.store.encryption import Keyring
from tenure.schemas.errors import BadInput, Unavailable
from tenure.services.runtime.home_files import write_private
from tenure.services.runtime.storage import Storage

logger = logging.getLogger(__name__)


async def open_keyring(storage: Storage, database: Database, *, may_make: bool = False) -> Keyring:
    """Refuse to start without a key that the store needs, unless `tenure up` made the key.

    Only `tenure up` may make one. APIs that each made their own could not read each other's rows.
    """
    keyring = storage.keyring()
    own = [id for id, _ in encryption.read_keys(keyring.own)] if keyring.own else []
    try:
        if may_make and not keyring.files():
            write_private(storage.home.key_file, f"{encryption.new_key()}\n".encode())
        if lost := await encryption.lost_keys(database, keyring):
            if not keyring.is_self_made:
                raise BadInput(encryption.describe_lost(lost))
            logger.warning("%s", encryption.describe_lost(lost))
        if own:  # From now on, the operator's file alone opens a backup.
            await encryption.reencrypt(database, keyring, but=own)
    except Unavailable as fault:  # Scheduling can go on without the database, or on a full disk.
        logger.warning("%s", fault)
    return keyring
