"""Which files a snapshot has, and which commit a job records."""

import os

import pytest

from tenure import BadInput
from tenure.schemas.files import FileKind
from tenure.schemas.http.files import SnapshotLimits
from tenure.services.client.snapshots import read_snapshot
from tenure.services.client.submission import prepare
from tests.support.files import commit_files, git, write_files

LIMITS = SnapshotLimits(max_bytes=10_000, max_files=20)


def listed(folder):
    entries = read_snapshot(folder, LIMITS).listing.entries
    return {each.name for each in entries if each.kind is not FileKind.FOLDER}


def test_a_repository_gives_what_is_tracked_or_not_ignored_from_any_of_its_folders(tmp_path):
    commit_files(tmp_path / "vendor", {"lib.py": ""})
    commit_files(tmp_path, {"tracked.log": "", "deleted": "", "exp/a.py": ""})
    write_files(tmp_path, {".gitignore": "*.log", "new é.py": "", "ignored.log": ""})
    (tmp_path / "deleted").unlink()
    expected = {".gitignore", "tracked.log", "new é.py", "exp/a.py", "vendor/lib.py"}
    assert listed(tmp_path) == listed(tmp_path / "exp") == expected
    assert read_snapshot(tmp_path / "exp", LIMITS).listing.subfolder == b"exp"


def test_a_folder_that_its_repository_ignores_is_a_plain_one(tmp_path):
    commit_files(tmp_path, {".gitignore": "scratch", "scratch/try.py": ""})
    assert listed(tmp_path / "scratch") == {"try.py"}


def test_a_plain_folder_gives_no_cache_no_pipe_and_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("TENURE_HOME", str(tmp_path / "home"))
    write_files(tmp_path, dict.fromkeys(("a", "__pycache__/a", "env/pyvenv.cfg", "home/token"), ""))
    os.mkfifo(tmp_path / "pipe")
    assert listed(tmp_path) == {"a"}
    assert listed(write_files(tmp_path / "home/code", {"b": ""})) == {"b"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("make", [write_files, commit_files])
def test_the_ignore_file_leaves_out_more_however_it_was_saved(tmp_path, make, encoding):
    make(tmp_path, dict.fromkeys(("a.py", "data/x", "sub/big.pt", "sub/b.py", "keep.pt"), ""))
    text = "data/ \r\n\r\n# a.py\r\n*.pt\r\n!keep.pt"
    (tmp_path / ".tenureignore").write_bytes(text.encode(encoding))
    assert listed(tmp_path) == {".tenureignore", "a.py", "sub/b.py", "keep.pt"}


def test_a_link_leads_into_the_copy_or_else_where_it_did(tmp_path):
    code = write_files(tmp_path / "code", {"a": ""})
    (code / "inner").symlink_to(code / "a")
    (code / "data").symlink_to("../data")
    targets = {e.name: e.target for e in read_snapshot(code, LIMITS).listing.entries if e.target}
    assert targets == {"inner": b"a", "data": bytes(tmp_path / "data")}


def test_too_many_files_and_a_missing_folder_are_refused(tmp_path):
    write_files(tmp_path, dict.fromkeys(map(str, range(21)), ""))
    with pytest.raises(BadInput, match="over 20 files"):
        listed(tmp_path)
    with pytest.raises(BadInput, match="No such file"):
        listed(tmp_path / "none")


def test_a_job_records_its_commit_and_whether_tracked_files_differ(tmp_path, monkeypatch):
    def recorded():
        return prepare(["true"], folder=tmp_path).commit

    assert recorded() == ""
    git(tmp_path, "init")
    assert recorded() == ""
    commit = commit_files(tmp_path, {"a": "1"})
    assert recorded() == commit
    git(write_files(tmp_path, {"a": "2"}), "add", "a")
    assert recorded().startswith(f"{commit}-dirty-")
    commit_files(tmp_path, {})
    monkeypatch.setenv("PATH", str(tmp_path))  # There is no git.
    assert recorded() == ""
