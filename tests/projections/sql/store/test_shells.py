"""Saved shells, on both databases."""

import pytest

from tenure.projections.sql.store.backup import dump_store, restore_store
from tenure.projections.sql.store.shells import KEPT_FOR, MAX_SHELLS, Shells
from tenure.schemas.errors import BadInput
from tenure.schemas.http.exec import ArchivePiece, SavedShell


async def save(shells, name, archive, now=0):
    await shells.add_piece("ada", name, ArchivePiece(archive, 0, b"files"), now)
    assert await shells.save("ada", name, SavedShell(archive, 1, b"session"), now)


async def test_a_save_replaces_the_last_only_when_it_is_whole(either_database):
    shells = Shells(either_database)
    await save(shells, "work", "a")
    await shells.add_piece("ada", "work", ArchivePiece("b", 0, b"half"), 0)
    assert not await shells.save("ada", "work", SavedShell("b", 2, b""), 0)
    assert await shells.find("ada", "work") == SavedShell("a", 1, b"session")
    await save(shells, "work", "c")
    found = [await shells.piece("ada", "work", archive, 0) for archive in "abc"]
    assert found == [None, None, ArchivePiece("c", 0, b"files")]
    assert (await shells.find("bo", "work"), await shells.of_user("bo")) == (None, [])


async def test_a_shell_expires_unless_it_is_live_and_is_in_a_backup(
    either_database, open_database, tmp_path
):
    shells = Shells(either_database)
    for name, now in (("old", 0), ("live", 0), ("new", 5)):
        await save(shells, name, "a", now)
    await shells.add_piece("ada", "never saved", ArchivePiece("a", 0, b"half"), 0)
    await shells.expire({("ada", "live")}, KEPT_FOR + 1)
    restored = await open_database(tmp_path / "restored.db")
    assert (
        await restore_store(restored, [record async for record in dump_store(either_database)]) == 4
    )
    assert {each.name for each in await Shells(restored).of_user("ada")} == {"live", "new"}


async def test_a_person_has_room_for_only_so_many_shells(either_database):
    shells = Shells(either_database)
    for number in range(MAX_SHELLS):
        await shells.add_piece("ada", str(number), ArchivePiece("a", 0, b"half"), 0)
    with pytest.raises(BadInput, match="the limit is 32"):
        await shells.add_piece("ada", "more", ArchivePiece("a", 0, b"half"), 0)
    with pytest.raises(BadInput, match="the limit is 32"):
        await shells.save("ada", "more", SavedShell("a", 0, b"session"), 0)
    await save(shells, "0", "b")
    await shells.add_piece("bo", "more", ArchivePiece("a", 0, b"half"), 0)
