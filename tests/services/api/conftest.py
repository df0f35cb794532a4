import pytest

from tenure.projections.sql.store.encryption import Keyring, new_key
from tenure.projections.state import transitions
from tenure.services.api.replica import follower
from tests.support.api import running_lab
from tests.support.waiting import PATIENCE_SECONDS


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A loaded machine is no outage. A test of outages shortens it."""
    monkeypatch.setattr(follower, "TIMEOUT_SECONDS", PATIENCE_SECONDS)
    return lambda seconds=PATIENCE_SECONDS: monkeypatch.setattr(
        follower, "TIMEOUT_SECONDS", seconds
    )


@pytest.fixture
def forgetful(monkeypatch):
    """The fold keeps only the last job that ended, and the API only the last run."""
    monkeypatch.setattr(transitions, "ENDED_JOBS_KEPT", 1)
    monkeypatch.setattr(follower, "ENDED_RUNS_KEPT", 1)


@pytest.fixture
async def lab(tmp_path, open_log, open_database):
    async with running_lab(await open_log(), await open_database(tmp_path / "tenure.db")) as lab:
        yield lab


@pytest.fixture
def keyring(tmp_path):
    """With an operator's own key."""
    (file := tmp_path / "own.key").write_text(new_key() + "\n")
    return Keyring(file)


@pytest.fixture
async def keyed_lab(tmp_path, open_log, open_database, keyring):
    database = await open_database(tmp_path / "tenure.db")
    async with running_lab(await open_log(), database, keyring=keyring) as lab:
        yield lab


@pytest.fixture
async def either_keyed_lab(open_log, either_database, keyring):
    async with running_lab(await open_log(), either_database, keyring=keyring) as lab:
        yield lab


@pytest.fixture
async def either_lab(open_log, either_database):
    """On SQLite, then on PostgreSQL."""
    async with running_lab(await open_log(), either_database) as lab:
        yield lab
