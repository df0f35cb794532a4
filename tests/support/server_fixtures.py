"""One Kafka broker and one PostgreSQL for each worker, each started when first needed.

Each is the server that TENURE_TEST_KAFKA or TENURE_TEST_POSTGRES names, else a container where a
Docker engine answers, else one from the scripts in deploy/local.
"""

import functools
import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from tenure.streams.kafka.settings import KafkaSettings
from tests.support.servers import LocalKafka, LocalPostgres, query

# A cold broker on a busy machine may need longer than users are asked to wait.
PATIENT_SECONDS = 60


@functools.cache
def docker_answers():
    with suppress(subprocess.TimeoutExpired):
        if shutil.which("docker"):
            return subprocess.run(["docker", "ps"], capture_output=True, timeout=20).returncode == 0
    return False


@contextmanager
def kafka_container():
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft()
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
    container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
    with container:
        yield container.get_bootstrap_server()


@contextmanager
def postgres_container():
    from testcontainers.community.postgres import PostgresContainer

    with PostgresContainer("postgres:17", driver=None) as container:
        yield container.get_connection_url()


def address_from(variable, container, local):
    if address := os.environ.get(variable):
        yield address
    elif docker_answers():
        with container() as address:
            yield address
    else:
        with local() as server:
            yield server.address


@pytest.fixture(scope="session")
def kafka_server():
    yield from address_from("TENURE_TEST_KAFKA", kafka_container, LocalKafka)


@pytest.fixture(scope="session")
def postgres_server():
    yield from address_from("TENURE_TEST_POSTGRES", postgres_container, LocalPostgres)


@pytest.fixture
def kafka(kafka_server):
    """Settings whose prefix no other test uses."""
    prefix = f"test-{uuid.uuid4().hex[:12]}."
    return KafkaSettings(kafka_server, prefix, timeout_seconds=PATIENT_SECONDS)


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    query(postgres_server, f"CREATE DATABASE {name}")
    yield urlsplit(postgres_server)._replace(path=f"/{name}").geturl()
    query(postgres_server, f"DROP DATABASE {name} WITH (FORCE)")
