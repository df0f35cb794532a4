"""Encrypts secrets and environments, with keys from files that no database or backup holds.

A key file has a key on each line. The last encrypts, and any decrypts. An encrypted value is its
key's id, a colon, and a Fernet token. So SQL can tell which rows need which key.
"""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import Column, ColumnElement, delete, func, select, update

from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import environments, refresh_tokens, secrets
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.system.text_files import read_text
from tenure.schemas.wording import first_few, plural

MIN_KEY_LENGTH = 32
ID_LENGTH = 8
ROWS_PER_TRANSACTION = 50  # An environment may hold a megabyte.
PLAIN = "plain"  # stands for a key's id where an environment is not encrypted

_COLUMNS: tuple[Column[str], ...] = (
    secrets.c.value,
    environments.c.variables,
    refresh_tokens.c.value,
)


class Keyring:
    """The keys in the operator's `own` file, and in the one that `tenure up` has `made`.

    The files are read at each use, so a new key needs no restart.
    """

    def __init__(self, own: Path | None = None, made: Path | None = None) -> None:
        self.own = own
        self._made = made

    @property
    def is_self_made(self) -> bool:
        return self.own is None and bool(self.files())

    def files(self) -> list[Path]:
        made = self._made if self._made and os.access(self._made, os.F_OK) else None
        return [file for file in (made, self.own) if file]

    def keys(self) -> dict[str, Fernet]:
        """By id. The one that encrypts is last."""
        return dict(key for file in self.files() for key in read_keys(file))

    def newest(self) -> tuple[str, Fernet]:
        if not (files := self.files()):
            raise BadInput(
                "this API has no key to encrypt with. Have an operator run `tenure key add "
                "--key-file FILE`, and start every API with that --key-file."
            )
        return read_keys(files[-1])[-1]

    def encrypt(self, text: str) -> str:
        id, key = self.newest()
        return f"{id}:{key.encrypt(text.encode()).decode()}"

    def decrypt(self, stored: str) -> str | None:
        """None if the value is lost: it is damaged, or the key that `tenure up` made is gone.

        An operator's key may only be late in reaching this machine, so its absence is an outage.
        """
        id, _, token = stored.partition(":")
        try:
            key = self.keys().get(id)
        except BadInput as error:
            raise Unavailable(str(error)) from error
        if key is None and not self.is_self_made:
            raise Unavailable(f"this API lacks the key {id[:ID_LENGTH]}. Copy the key file to it.")
        try:
            return key.decrypt(token.encode()).decode() if key else None
        except InvalidToken:
            return None


def new_key() -> str:
    return Fernet.generate_key().decode()


def read_keys(file: Path) -> list[tuple[str, Fernet]]:
    """Each line is hashed, so that any random text will do, in hex or in base64."""
    keys = []
    for number, line in enumerate(map(str.strip, read_text(file).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if len(line) < MIN_KEY_LENGTH:
            raise BadInput(
                f"{file}, line {number}: a key has at least {MIN_KEY_LENGTH} random characters. "
                "Remove the line. `tenure key add` makes a key."
            )
        key = hashlib.sha256(line.encode()).digest()
        id = hashlib.sha256(key).hexdigest()[:ID_LENGTH]
        keys.append((id, Fernet(base64.urlsafe_b64encode(key))))
    if not keys:
        raise BadInput(f"{file} holds no key. Add one with `tenure key add`.")
    return keys


def is_plain(stored: str) -> bool:
    return stored.startswith("{")


def key_id_in(column: Column[str]) -> ColumnElement[str]:
    return func.substr(column, 1, ID_LENGTH)


def _is_plain_in(column: Column[str]) -> ColumnElement[bool]:
    return func.substr(column, 1, 1) == "{"


async def count_by_key(database: Database) -> Counter[str]:
    """How many values each key has encrypted."""
    counts = Counter[str]()
    for column in _COLUMNS:
        for row in await database.read(select(key_id_in(column).label("id"))):
            counts[PLAIN if is_plain(row.id) else row.id] += 1
    return counts


async def lost_keys(database: Database, keyring: Keyring) -> Counter[str]:
    """Like `count_by_key`, for the keys that the keyring lacks."""
    counts, known = await count_by_key(database), {PLAIN, *keyring.keys()}
    return Counter({id: count for id, count in counts.items() if id not in known})


def describe_lost(lost: Counter[str]) -> str:
    return (
        f"the key {first_few(lost)} is missing, and the store needs it for "
        f"{plural(lost.total(), 'value')}. Give the cluster's key file with --key-file. If that "
        "is lost for good, run `tenure key reencrypt --forget-lost`."
    )


async def forget_lost(database: Database, keyring: Keyring) -> int:
    """Delete the values whose key the keyring lacks, and return their number."""
    lost = await lost_keys(database, keyring)
    for column in _COLUMNS if lost else ():
        async with database.write(column.table.name) as transaction:
            await transaction.execute(delete(column.table).where(key_id_in(column).in_(list(lost))))
    return lost.total()


async def reencrypt(database: Database, keyring: Keyring, but: Collection[str] = ()) -> int:
    """Encrypt with the newest key whatever has another, `but` for those ids. Return the number.

    Plain environments are included only if the operator has a key of their own.
    """
    count, old = 0, list(keyring.keys().keys() - {keyring.newest()[0], *but})
    for column in _COLUMNS:
        is_due: ColumnElement[bool] = key_id_in(column).in_(old)
        if keyring.own:
            is_due = is_due | _is_plain_in(column)
        while done := await _reencrypt_some(database, keyring, column, is_due):
            count += done
    return count


async def _reencrypt_some(
    database: Database, keyring: Keyring, column: Column[str], is_due: ColumnElement[bool]
) -> int:
    table, count = column.table, 0
    query = select(column, *table.primary_key).where(is_due).limit(ROWS_PER_TRANSACTION)
    async with database.write(table.name) as transaction:
        for stored, *key in (await transaction.execute(query)).all():
            text = stored if is_plain(stored) else keyring.decrypt(stored)
            this = [each == value for each, value in zip(table.primary_key, key, strict=True)]
            if text is None:  # It is damaged, and no key will ever open it.
                await transaction.execute(delete(table).where(*this))
            else:
                values = {column.name: keyring.encrypt(text)}
                await transaction.execute(update(table).where(*this).values(values))
            count += 1
    return count
