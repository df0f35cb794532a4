"""`tenure key`: adds and rotates the keys that encrypt secrets. The services may keep running."""

import asyncio
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.projections.sql.store import encryption
from tenure.projections.sql.store.encryption import PLAIN, Keyring
from tenure.schemas.errors import BadInput
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.system.text_files import read_text
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import actions_of
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_json, print_line
from tenure.services.runtime.storage import Storage


def configure_key(parser: ArgumentParser) -> None:
    add_action = actions_of(parser, "add | rotate | reencrypt | list")
    adding = add_action("add", _add, "add a new key to the key file, and make the file if need be")
    rotating = add_action("rotate", _rotate, "add a new key, and encrypt everything with it")
    again = add_action("reencrypt", _reencrypt, "encrypt everything with the newest key")
    meaning = "delete the secrets and environments whose key is not in the file"
    again.add_argument("--forget-lost", action="store_true", help=meaning)
    listing = add_action("list", _list, "show how many values each key has encrypted")
    for action in (adding, rotating, again, listing):
        add_storage_flags(action)


def _add(args: Namespace) -> None:
    file, id = _add_key(storage_from(args).keyring())
    if args.json:
        print_json({"key": id, "file": str(file)})
    else:
        print_line(f"Added the key {id} to {file}. No backup holds it, so keep a copy elsewhere.")


def _add_key(keyring: Keyring) -> tuple[Path, str]:
    if not keyring.files():
        raise BadInput("there is no key file yet. Name one to make, with --key-file FILE.")
    file = keyring.files()[-1].resolve()
    try:
        before = file.stat() if file.exists() else None
        text = (read_text(file) if before else "") + encryption.new_key() + "\n"
        with atomic_write(file) as new:
            new.write(text.encode())
            if before:  # The API may run under another account than this command.
                os.fchown(new.fileno(), before.st_uid, before.st_gid)
                os.fchmod(new.fileno(), before.st_mode)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}. Run this as its owner.") from error
    return file, keyring.newest()[0]


def _rotate(args: Namespace) -> None:
    asyncio.run(_encrypt_again(storage_from(args), args.json, with_new_key=True))


def _reencrypt(args: Namespace) -> None:
    asyncio.run(_encrypt_again(storage_from(args), args.json, forget_lost=args.forget_lost))


async def _encrypt_again(
    storage: Storage, as_json: bool, *, with_new_key: bool = False, forget_lost: bool = False
) -> None:
    keyring = storage.keyring()
    storage.require_database()
    keyring.newest()  # With no key file, every value would count as lost.
    async with storage.open_database() as database:
        if (lost := await encryption.lost_keys(database, keyring)) and not forget_lost:
            raise BadInput(encryption.describe_lost(lost))
        if with_new_key:
            _add_key(keyring)
        deleted = await encryption.forget_lost(database, keyring) if forget_lost else 0
        count, id = await encryption.reencrypt(database, keyring), keyring.newest()[0]
    if as_json:
        print_json({"key": id, "encrypted": count, "deleted": deleted})
        return
    if deleted:
        print(f"Deleted {plural(deleted, 'value')} that no key opens.")
    print_line(f"Encrypted {plural(count, 'value')} with the key {id}, in {keyring.files()[-1]}.")
    print("Keep a new copy of that file. Backups from before now need the older keys in it.")


def _list(args: Namespace) -> None:
    asyncio.run(_print_keys(storage_from(args), args.json))


async def _print_keys(storage: Storage, as_json: bool) -> None:
    keyring = storage.keyring()
    storage.require_database()
    async with storage.open_database() as database:
        counts = await encryption.count_by_key(database)
    states = dict.fromkeys(counts.keys() - {PLAIN}, "lost") | dict.fromkeys(keyring.keys(), "older")
    if keyring.files():
        states[keyring.newest()[0]] = "newest"
    rows = [{"key": id, "state": state, "values": counts[id]} for id, state in states.items()]
    if as_json:
        print_json(rows)
    else:
        print_table(("KEY", "STATE", ">VALUES"), (tuple(row.values()) for row in rows))
