"""What a newer release stored is refused by name, and left as it is."""

import hashlib
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from tenure.projections.sql import migrations
from tenure.schemas.formats import Format, NewerFormat
from tenure.schemas.hosts import HostSpec
from tenure.services.agent.state_folder import HostFolder
from tenure.services.cli.main import main
from tenure.services.client.home import Home
from tenure.services.provider.joining import ApiAddress
from tenure.services.provider.local import LocalAgentFolder, Posting
from tenure.services.runtime.storage import Backends, load_backends, save_backends
from tenure.services.shell.saved_state import ShellState
from tenure.services.slurm.plan import BatchPlan, SlurmNotes, TaskLayout, module_command
from tests.support.live import LiveCluster, pretend_config
from tests.support.other_releases import altered
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE_SECONDS


@contextmanager
def newer(kind):
    """Whatever is written in the block has the next version."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "version", kind.version + 1)
        yield


def with_newer(kind):
    return altered("from tenure.schemas.formats import Format", f"Format.{kind.name}.version += 1")


def refusal_of(kind):
    return (
        f"it has version {kind.version + 1} of the {kind.label} format, "
        f"and this Tenure reads up to version {kind.version}. Upgrade this one."
    )


def sql(file, statement, *parameters):
    with closing(sqlite3.connect(file)) as database, database:
        return database.execute(statement, parameters).fetchall()


def contents(home):
    """A database by its rows, since to open one may fold its write-ahead log into it."""
    found = {}
    for path in home.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            found[path] = list(database.iterdump())
    files = (path for path in home.rglob("*") if path.is_file() and ".db" not in path.name)
    return found | {path: path.read_bytes() for path in files if path.name != "lock"}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("stopped"), pretend_config()) as cluster:
        cluster.tenure("run", "--", "echo", "kept")
        cluster.stop()
    return cluster


@pytest.fixture
def cluster(stopped, new_cluster):
    """Not started, on a copy of a home that has run a job."""
    cluster = new_cluster(pretend_config())
    shutil.copytree(stopped.home, cluster.home, ignore=shutil.ignore_patterns("control", "door"))
    return cluster


WRITERS = {
    Format.LOG: lambda home: sql(home.log_file, f"PRAGMA user_version = {Format.LOG.version}"),
    Format.DATABASE: lambda home: sql(
        home.database_file,
        "UPDATE alembic_version SET version_num = ?",
        f"{Format.DATABASE.version:04}",
    ),
    Format.HOME: lambda home: save_backends(home, load_backends(home)),
    Format.STATE_FOLDER: lambda home: HostFolder(home.agent_state, "former").open(),
    Format.POSTING: lambda home: LocalAgentFolder(home.local_hosts / "spot-1").write(
        Posting(HostSpec("spot-1", 8, 64), ApiAddress(home.url_file.read_text().strip()), "token")
    ),
}


@pytest.mark.parametrize("kind", WRITERS, ids=lambda kind: kind.name)
def test_a_part_of_a_home(cluster, kind):
    with newer(kind):
        WRITERS[kind](Home(cluster.home))
    before = contents(cluster.home)
    message = cluster.refusal("up", *cluster.flags)
    assert "a newer Tenure wrote" in message and str(cluster.home) in message
    assert refusal_of(kind) in message
    assert contents(cluster.home) == before


def test_the_version_is_read_before_fields_that_may_have_changed():
    fields = {"version": Format.HOME.version + 1, "kafka": ["now", "a", "list"]}
    with pytest.raises(NewerFormat):
        Format.HOME.read(fields, Backends, "backends.json")


def test_the_database_has_the_version_of_the_last_migration():
    head = ScriptDirectory(str(Path(migrations.__file__).parent)).get_current_head()
    assert int(head) == Format.DATABASE.version


def test_a_step_of_the_journal(cluster):
    log, last = cluster.home / "log.db", "topic = 'tenure.journal' AND length(value) > 0"
    ((offset, step),) = sql(log, f"SELECT max(offset), value FROM records WHERE {last}")
    step = step[:2] + b"\xff" * 8 + step[10:]
    change = f"UPDATE records SET value = ?, key = ? WHERE {last} AND offset = ?"
    sql(log, change, step, hashlib.sha256(step).hexdigest().encode(), offset)
    before = sql(log, "SELECT * FROM records")
    for command in (["up", *cluster.flags], ["audit", "verify"], ["serve", "api"]):
        message = cluster.refusal(*command)
        assert "a newer Tenure wrote step" in message and "Upgrade this one" in message
    assert sql(log, "SELECT * FROM records") == before


@pytest.mark.parametrize("kind", [Format.ARCHIVE, Format.DATABASE], ids=lambda kind: kind.name)
def test_an_archive_or_its_store(cluster, new_cluster, kind):
    backup = cluster.folder / "backup.avro"
    cluster.wrapper = with_newer(kind)
    cluster.tenure("audit", "export", backup, "--store")
    cluster.wrapper, before = (), backup.read_bytes()
    fresh = new_cluster()
    assert refusal_of(kind) in fresh.refusal("audit", "import", backup)
    assert not fresh.home.exists()
    assert refusal_of(kind) in cluster.refusal("audit", "export", backup)
    assert backup.read_bytes() == before


def test_a_saved_shell(cluster):
    cluster.env["TMPDIR"] = str(cluster.folder)
    cluster.start()
    with Terminal(cluster, "shell", "work") as terminal:
        job = int(terminal.expect(r"job (\d+) on")[1])
        terminal.type("exit\r")
        terminal.end()
    cluster.client.wait(job)
    with newer(Format.SHELL):
        session = ShellState().encode()
    sql(cluster.home / "tenure.db", "UPDATE shells SET session = ?", session)
    with Terminal(cluster, "shell", "work") as terminal:
        terminal.expect(f"{refusal_of(Format.SHELL)}.*Its save is unchanged")
        assert terminal.end() == 1
    assert sql(cluster.home / "tenure.db", "SELECT session FROM shells") == [(session,)]


def test_a_slurm_plan(tmp_path):
    with newer(Format.SLURM_PLAN):
        plan = BatchPlan(
            SlurmNotes(TaskLayout((1,), 1), True), {}, b"#!/bin/sh\ntouch ran\n"
        ).as_variables()
    done = subprocess.run(
        module_command("running.batch"),
        env=plan,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert refusal_of(Format.SLURM_PLAN) in done.stderr
    assert not any(tmp_path.iterdir())


def test_slurm_notes_are_left_out_and_their_job_is_still_listed(cluster):
    cluster.start()

    def slurm(*words):
        return subprocess.run(
            words, env=cluster.env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )

    entry = cluster.folder / "slurm.py"
    entry.write_text("import runpy; runpy.run_module('tenure.services.slurm', run_name='__main__')")
    sbatch = "sbatch", "--parsable", "--hold", "--wckey=mine", "--wrap=true"
    job = slurm(*with_newer(Format.SLURM_NOTES), entry, *sbatch).stdout.strip()
    listed = slurm(*module_command(), "squeue", "--noheader", "--format=%i %w")
    assert listed.stdout == f"{job} (null)\n"
    assert f"job {job}'s notes: {refusal_of(Format.SLURM_NOTES)}" in listed.stderr


def test_a_workloads_recipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with newer(Format.RECIPE):
        assert main(["workload", ".", "--hosts=8", "--days=1"]) == 0
    assert main(["simulate", "cluster.toml", "trace.csv", "--out=out", "--second-horizon"]) != 0
    assert f"lab.json: {refusal_of(Format.RECIPE)}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
