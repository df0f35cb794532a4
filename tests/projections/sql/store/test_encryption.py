"""What is encrypted with which key, and how keys are read, rotated and lost."""

import pytest

from tenure.projections.sql.store import encryption
from tenure.projections.sql.store.backup import dump_store
from tenure.projections.sql.store.encryption import PLAIN, Keyring, new_key
from tenure.projections.sql.store.environments import Environment, Environments
from tenure.projections.sql.store.secrets import AsOf, Owner, Scope, Secrets
from tenure.schemas.errors import BadInput, Unavailable

OWNER = Owner(Scope.PERSON, "eval0")
VARIABLES = {"API_KEY": "in the environment"}
ENVIRONMENT = Environment.of(VARIABLES)


def key_file(path):
    path.write_text(new_key() + "\n")
    return path


async def fill(database, keyring):
    await Secrets(database, keyring).put(OWNER, "KEY", "a named secret", "eval0", AsOf(1, 1))
    await Environments(database, keyring).save([ENVIRONMENT], 0)


async def is_readable(database, keyring):
    found = await Secrets(database, keyring).values([OWNER], ["KEY"])
    variables = await Environments(database, keyring).find(ENVIRONMENT.digest)
    return (found, variables) == ({"KEY": "a named secret"}, VARIABLES)


async def backup_of(database):
    return b"".join([record async for record in dump_store(database)])


async def test_environments_are_encrypted_only_with_an_operators_key(either_database, tmp_path):
    database, made = either_database, key_file(tmp_path / "made")
    await fill(database, Keyring(made=made))
    backup = await backup_of(database)
    assert b"in the environment" in backup and b"a named secret" not in backup

    own = key_file(tmp_path / "own")
    assert await encryption.reencrypt(database, Keyring(own, made)) == 2
    backup = await backup_of(database)
    assert b"in the environment" not in backup and own.read_bytes().strip() not in backup
    assert await is_readable(database, Keyring(own))


async def test_after_a_rotation_the_old_key_is_not_needed(either_database, tmp_path):
    database, file = either_database, key_file(tmp_path / "own")
    await fill(database, keyring := Keyring(file))
    file.write_text(f"{file.read_text()}{(newest := new_key())}\n")
    assert await is_readable(database, keyring)
    assert [await encryption.reencrypt(database, keyring) for _ in "12"] == [2, 0]
    file.write_text(newest)
    assert await is_readable(database, keyring)


async def test_a_lost_key_deletes_nothing_until_that_is_asked_for(either_database, tmp_path):
    database = either_database
    await fill(database, Keyring(made=key_file(tmp_path / "made")))
    other = Keyring(key_file(tmp_path / "own"))
    with pytest.raises(Unavailable, match="lacks the key"):
        await is_readable(database, other)
    assert await encryption.forget_lost(database, other) == 1
    assert await encryption.count_by_key(database) == {PLAIN: 1}


def test_a_key_file_reads_the_same_however_it_was_saved(tmp_path):
    key, file = new_key(), tmp_path / "own"
    file.write_text(key)
    stored = Keyring(file).encrypt("text")
    file.write_bytes(f"\N{BOM}# since March\r\n\r\n {key} \r\n".encode())
    assert Keyring(file).decrypt(stored) == "text"
    for text, cause in [("password\n", "line 1: a key has at least 32"), ("\n", "holds no key")]:
        file.write_text(text)
        with pytest.raises(BadInput, match=cause):
            Keyring(file).encrypt("text")
