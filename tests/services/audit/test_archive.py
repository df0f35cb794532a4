"""Export, verification of the file alone, and import."""

import asyncio
import hashlib
import io
import json
import resource
import stat
from pathlib import Path

import avro.datafile
import avro.io
import avro.schema
import fastavro
import pytest
from msgspec.structs import replace

from tenure.schemas.errors import TenureError, Unavailable
from tenure.services.audit import restore
from tenure.services.audit.archive import Archive
from tenure.services.cli.main import main
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.log import Message
from tenure.streams.topics import Topic
from tests.support.policy.random_lab import random_steps
from tests.support.storage.journals import hash_of, rechained
from tests.support.storage.records import values_in

COUNT = 120
FILE = Path("journal.avro")


@pytest.fixture
def steps(audit):
    """Exported to FILE from the home `home`. The audit is left on `new`, which does not exist."""
    audit.store(steps := list(random_steps(1, COUNT)))
    audit("export", FILE)
    audit.use("new")
    return steps


def stored(home):
    async def read():
        log = await EmbeddedLog.open(Path(home, "log.db"))
        found = [await values_in(log, topic) for topic in (Topic.JOURNAL, Topic.DECISIONS)]
        await log.close()
        return [[value for value in values if value] for values in found]  # but for barriers

    return asyncio.run(read())


def rewrite(change):
    """Change FILE's list of records, and leave it a valid Avro file."""
    reader = fastavro.reader(io.BytesIO(FILE.read_bytes()), return_record_name=True)
    change(records := list(reader))
    metadata = {key: value for key, value in reader.metadata.items() if key.startswith("tenure")}
    with FILE.open("wb") as file:
        fastavro.writer(file, reader.writer_schema, records, metadata=metadata)


def test_the_file_alone_serves_every_audit(audit, steps):
    questions = ["verify"], ["at", "--step", 60], ["job", 3]
    answers = [audit.json(*question, "--file", FILE) for question in questions]
    assert (answers[0]["decided_again"], answers[0]["head"]) == (COUNT, hash_of(steps[-1]))
    assert not audit.home.exists()
    assert stat.S_IMODE(FILE.stat().st_mode) == 0o600
    audit.use("home")
    assert [audit.json(*question) for question in questions] == answers


def test_apaches_own_library_reads_the_steps_with_nothing_but_the_file(steps):
    with avro.datafile.DataFileReader(FILE.open("rb"), avro.io.DatumReader()) as reader:
        schemas = json.loads(reader.get_meta("tenure.step.schemas"))
        *records, end = reader
    previous = ""
    for number, record in enumerate(records, 1):
        schema = avro.schema.parse(json.dumps(schemas[record["stored"][2:10].hex()]))
        decoder = avro.io.BinaryDecoder(io.BytesIO(record["stored"][10:]))
        step = avro.io.DatumReader(schema).read(decoder)
        assert (step["number"], step["previous"]) == (number, previous)
        previous = hashlib.sha256(record["stored"]).hexdigest()
    assert (end["steps"], end["head"]) == (COUNT, previous)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda records: records[39][1].update(stored=b"other"), "step 40 of the journal was alt"),
        (lambda records: records.pop(39), "step 40 of the journal is missing"),
        (lambda records: records.pop(), f"cut short after step {COUNT}"),
        (lambda records: records.pop(-2), "not as its last record says"),
        (lambda records: records.append(records[0]), "goes on after its end"),
        (lambda records: records[-1][1].update(store="0" * 64), "store does not match"),
    ],
)
def test_a_changed_file_is_neither_verified_nor_imported(audit, steps, change, says):
    rewrite(change)
    assert says in audit.refusal("verify", "--file", FILE)
    assert says in audit.refusal("import", FILE)
    assert not audit.home.exists()


def test_a_file_that_was_cut_or_has_a_bad_byte_never_passes_as_another_journal(audit, steps):
    whole = FILE.read_bytes()
    first_block = whole.index(whole[-16:]) + 16  # The header ends with the marker of each block.
    for size in (0, 3, first_block // 2, first_block, len(whole) // 2, len(whole) - 1):
        FILE.write_bytes(whole[:size])
        assert "damaged" in audit.refusal("verify", "--file", FILE)
    for place in range(first_block + 100, len(whole) - 100, len(whole) // 12):
        FILE.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        assert audit.refusal("verify", "--file", FILE).startswith("error: ")


def test_an_export_replaces_only_an_archive_and_only_with_a_whole_one(audit, steps):
    audit.use("home")
    Path("notes.txt").write_text("mine")
    assert "is no archive" in audit.refusal("export", "notes.txt")
    assert "See that its folder exists" in audit.refusal("export", "absent/journal.avro")
    assert "there is none at" in audit.refusal("export", FILE, "--store")

    before, limits = FILE.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message = audit.refusal("export", FILE, "--file", FILE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free space" in message and FILE.read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["home", FILE.name, "notes.txt"]


def assert_restored():
    """The very bytes, and then one step in which the hosts are lost."""
    (journal, decisions), (old_journal, old_decisions) = stored("new"), stored("home")
    assert (journal[:-1], decisions[: len(old_decisions)]) == (old_journal, old_decisions)


def test_the_good_beginning_of_a_broken_journal_can_be_saved(audit):
    steps = list(random_steps(1, 50))
    audit.store(steps[:30] + steps[31:])
    assert "step 31 of the journal is missing" in audit.refusal("export", FILE)
    assert audit.json("export", FILE, "--step", 30)["head"] == hash_of(steps[29])
    assert audit.json("verify", "--file", FILE)["steps"] == 30


def test_an_import_copies_the_very_bytes_and_only_into_an_empty_log(audit, steps):
    assert "none of the journal's steps" in audit.refusal("import", FILE, "--head", "0" * 64)
    audit("import", FILE, "--head", hash_of(steps[-1]))
    assert_restored()
    assert f"already holds all {COUNT} steps" in audit.refusal("import", FILE)

    audit.use("other")
    audit.store(random_steps(2, 5))
    before = stored("other")
    assert "another cluster's journal" in audit.refusal("import", FILE)
    assert stored("other") == before


def test_an_import_that_is_cut_off_starts_no_cluster_and_can_be_run_again(
    audit, steps, monkeypatch, capsys
):
    commits = restore._commits

    async def only_the_first(chain, after):
        yield await anext(commits(chain, after))
        raise Unavailable("the log went away")

    with monkeypatch.context() as patch:
        patch.setattr(restore, "COMMIT_MESSAGES", 50)
        patch.setattr(restore, "_commits", only_the_first)
        assert "went away" in audit.refusal("import", FILE)
    assert main(["rebuild"]) == 1 and "was interrupted" in capsys.readouterr().err

    assert 0 < audit.json("import", FILE)["found"] < COUNT
    assert_restored()
    assert main(["rebuild"]) == 0


def test_a_whole_journal_that_fails_its_audit_is_imported_only_on_request(audit):
    steps = list(random_steps(1, 20))
    audit.store(rechained([*steps, replace(steps[-1], time=0)]))
    audit("export", FILE)
    audit.use("new")
    assert "step 21 of the journal breaks a rule" in audit.refusal("import", FILE)
    assert audit.json("import", FILE, "--chain-only")["steps"] == 21


def test_a_log_that_lost_only_its_journal_is_not_empty(steps):
    async def look():
        log = await EmbeddedLog.open(Path("remnant.db"))
        try:
            async with log.lead() as writer:
                await writer.commit([Message(Topic.DECISIONS, b"of a step that is gone")])
            with Archive.open(FILE) as archive:
                await restore.imported_so_far(archive, log)
        finally:
            await log.close()

    with pytest.raises(TenureError, match="deleted and made again"):
        asyncio.run(look())
