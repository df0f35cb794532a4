"""Packing and unpacking a workspace, and finding its place on a host."""

import io
import os
import tarfile
import zlib

import msgspec
import pytest

from tenure.services.shell import workspace
from tenure.services.shell.saved_state import ShellState
from tenure.services.shell.workspace import open_shell_folder


@pytest.fixture
def folders(tmp_path):
    for name in ("from", "to"):
        (tmp_path / name).mkdir()
    return tmp_path / "from", tmp_path / "to"


def move(source, entries, target):
    packed = io.BytesIO()
    workspace.pack(source, entries, packed)
    workspace.unpack(io.BytesIO(packed.getvalue()), target)


def test_odd_names_modes_times_and_links_survive(folders):
    source, target = folders
    name = os.fsdecode(b"a\n\xff" + b"x" * 200)
    (source / "closed/empty").mkdir(parents=True)
    (source / "closed" / name).write_text("odd")
    (source / "closed" / name).chmod(0o4755)
    os.utime(source / "closed" / name, (5, 5))
    (source / "closed").chmod(0o500)
    (source / "link").symlink_to(source.parent)
    os.mkfifo(source / "pipe")
    move(source, workspace.select_files(source, 10_000)[0], target)
    file = target / "closed" / name
    assert (file.read_text(), file.stat().st_mode & 0o7777, file.stat().st_mtime) == (
        "odd",
        0o755,
        5,
    )
    assert (target / "link").readlink() == source.parent
    assert (target / "closed/empty").is_dir() and not (target / "pipe").exists()


def test_past_the_limit_the_largest_files_are_left_out(folders):
    source, _ = folders
    for name, size in {"large": 9000, "small": 10, "middling": 2000}.items():
        (source / name).write_bytes(bytes(size))
    kept, left_out = workspace.select_files(source, 10_000)
    assert ([e.name for e in kept], [e.name for e in left_out]) == (
        ["small", "middling"],
        ["large"],
    )


def test_files_that_change_while_they_are_packed_spoil_no_other(folders):
    source, target = folders
    for name in ("deleted", "grows", "shrinks", "stays the same"):
        (source / name).write_text("1234")
    entries = workspace.select_files(source, 10_000)[0]
    (source / "deleted").unlink()
    (source / "grows").write_text("123456")
    (source / "shrinks").write_text("1")
    move(source, entries, target)
    assert (target / "stays the same").read_text() == "1234"
    # So the next save sends them again.
    assert workspace.select_files(source, 10_000)[0] != entries


@pytest.mark.parametrize("name", ["../outside", "{parent}/outside", "link/outside", "link", ".."])
def test_nothing_is_unpacked_outside_the_workspace(folders, name):
    _, target = folders
    packed, link = io.BytesIO(), tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, "../outside" if name == "link" else ".."
    with tarfile.open(fileobj=packed, mode="w:gz") as made:
        made.addfile(link)
        made.addfile(tarfile.TarInfo(name.format(parent=target.parent)))
    with pytest.raises((tarfile.TarError, FileExistsError)):
        workspace.unpack(io.BytesIO(packed.getvalue()), target)
    assert not (target.parent / "outside").exists()


def test_what_a_run_left_on_a_host_is_used_if_current_and_else_set_aside(tmp_path):
    path = bytes(tmp_path / "folder")
    folder = open_shell_folder("work", path, "first")
    folder.write_tag("first")
    (folder.workspace / "unsaved").touch()
    assert open_shell_folder("work", path, "first").is_current

    later = open_shell_folder("work", path, "from another host")
    assert (later.path, list(later.workspace.iterdir())) == (folder.path, [])
    assert (later.set_aside / "workspace/unsaved").exists()


def test_a_path_that_is_taken_is_left_alone_and_the_saved_paths_move(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (taken := tmp_path / "folder").symlink_to(tmp_path)
    state = ShellState(bytes(taken), folder=bytes(taken / "workspace"))
    folder = open_shell_folder("work", state.shell_folder, state.tag)
    assert folder.path != taken and taken.is_symlink()
    assert state.moved_to(bytes(folder.path)).folder == bytes(folder.workspace)


def test_a_saved_state_holds_none_of_the_runs_secrets(monkeypatch):
    monkeypatch.setenv("TENURE_SECRETS", "KEY")
    monkeypatch.setenv("KEY", "hunter2")
    variables = {b"URL": b"https://me:hunter2@example.org", b"SEED": b"1"}
    state = ShellState(variables=variables, history=b"use hunter2", scrollback=b"is hunter2")
    saved = ShellState.decode(state.encode())
    assert (saved.history, saved.scrollback) == (b"use [withheld]", b"is [withheld]")
    assert saved.variables == {b"SEED": b"1"}


def test_a_state_that_0_1_0_saved_names_its_folder():
    saved = zlib.compress(msgspec.msgpack.encode({"version": 1, "den": b"/tmp/work"}))
    assert ShellState.decode(saved).shell_folder == b"/tmp/work"
