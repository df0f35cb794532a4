"""Which log and database a home uses, given what it last used and what is asked for now."""

import pytest

from tenure.schemas.errors import BadInput
from tenure.services.client.home import Home
from tenure.services.runtime.storage import Backends, Storage, save_backends

SAVED = Backends("old:9092", {"TENURE_KAFKA_PASSWORD": "secret"}, "postgresql://db/lab", "hash")


@pytest.fixture
def home(empty_home):
    save_backends(Home(empty_home), SAVED)
    return Home(empty_home)


def test_the_last_back_ends_are_used_unless_others_are_named(home):
    assert Storage(home).backends == SAVED
    assert Storage(home, kafka="", database="").backends == Backends(cluster="hash")


def test_one_brokers_password_is_not_sent_to_another(home, monkeypatch):
    monkeypatch.setenv("TENURE_KAFKA_PREFIX", "lab.")
    assert Storage(home, "new:9092").backends.kafka_variables == {"TENURE_KAFKA_PREFIX": "lab."}
    assert Storage(home, "old:9092").backends.kafka_variables["TENURE_KAFKA_PASSWORD"] == "secret"


def test_a_relative_database_file_is_made_absolute(home, monkeypatch):
    monkeypatch.chdir(home.path)
    assert Storage(home, database="lab.db").database_location == str(home.path / "lab.db")


def test_a_damaged_record_is_reported_with_its_remedy(home):
    home.backends_file.write_text("{")
    with pytest.raises(BadInput, match=r"is damaged.*give --kafka and --database again"):
        Storage(home).sqlite_file()
