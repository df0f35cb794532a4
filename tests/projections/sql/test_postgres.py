"""Reaching a real PostgreSQL: libpq's options, TLS, and PgBouncer."""

import asyncio
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from sqlalchemy import text

from tenure.projections.sql import postgres as reaching
from tenure.projections.sql import tables
from tenure.projections.sql.database import Database, DatabaseUnavailable
from tenure.projections.sql.position import position_in, read_position
from tenure.projections.sql.store.environments import Environment, Environments
from tenure.schemas.errors import BadInput
from tests.support.servers import LocalPgBouncer, LocalPostgres, query
from tests.support.waiting import wait_until

HAS_TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(autouse=True)
def no_settings_of_libpq(monkeypatch, tmp_path):
    downloads = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    monkeypatch.setenv("XDG_CACHE_HOME", str(downloads))  # They stay where they are.
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PGSSLMODE", "PGSSLROOTCERT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def off_loopback(monkeypatch):
    """The tests' servers count as being on another machine."""
    monkeypatch.setattr(reaching, "is_loopback", lambda host: False)


@pytest.fixture(scope="module")
def with_tls():
    """A server's URL, and its certificate, which names `localhost` alone."""
    with LocalPostgres() as server:
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout server.key"
        names = "-out server.crt -addext subjectAltName=DNS:localhost"
        subprocess.run(f"{request} {names}".split(), cwd=server.folder, check=True)
        shutil.chown(server.folder / "server.key", server.folder.stat().st_uid)
        query(server.address, "ALTER SYSTEM SET ssl = on")
        query(server.address, "SELECT pg_reload_conf()")
        wait_until(lambda: query(server.address, HAS_TLS)[0]["ssl"])
        yield server.address.replace("127.0.0.1", "localhost"), server.folder / "server.crt"


async def one(database, statement):
    return (await database.read(text(statement)))[0][0]


async def count_to_twenty(databases):
    async def count_one(database):
        async with database.write("counting") as transaction:
            step = (await position_in(transaction)).step
            await transaction.execute(tables.position.update().values(step=step + 1))
        return (await read_position(database)).step

    assert max(await asyncio.gather(*map(count_one, databases * 10))) == 20


async def test_libpqs_options_take_effect(postgres, open_database):
    options = (
        "connect_timeout=10&channel_binding=prefer&gssencmode=disable&keepalives=1"
        "&keepalives_idle=31&keepalives_interval=7&keepalives_count=3&tcp_user_timeout=9000"
        "&fallback_application_name=a+b&options=-c%20work_mem%3D7MB"
    )
    database = await open_database(f"{postgres}?{options}")
    assert await one(database, "SHOW application_name") == "a+b"
    assert await one(database, "SHOW work_mem") == "7MB"
    async with database.write("looking") as transaction:
        driver = (await transaction.get_raw_connection()).driver_connection
        link = driver._transport.get_extra_info("socket")
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 31


async def test_the_second_of_two_hosts_is_tried(postgres, open_database):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = postgres.replace("@", f"@127.0.0.1:{closed.getsockname()[1]},")
        assert await one(await open_database(url), "SELECT 1") == 1


@pytest.mark.parametrize(
    ("option", "error", "says"),
    [
        ("connect_timeout=soon", BadInput, "connect_timeout is 'soon'"),
        ("gssencmode=require", BadInput, "cannot honour gssencmode=require"),
        ("sslmode=yes", DatabaseUnavailable, "sslmode.*Check the options"),
        ("misspelt=1", DatabaseUnavailable, "misspelt.*Check the options"),
    ],
)
async def test_a_bad_option_is_named(postgres, option, error, says):
    with pytest.raises(error, match=says):
        await Database.open(f"{postgres}?{option}")


@pytest.mark.parametrize(
    ("url", "is_verified"),
    [
        ("postgresql://u@db.example/t", True),
        ("postgresql://u@localhost,db.example:5433/t", True),
        ("postgresql:///t?host=db.example", True),
        ("postgresql://u@db.example/t?sslmode=require", False),
        ("postgresql://u@[::1]:5432/t", False),
        ("postgresql://%2Frun%2Fpostgresql/t", False),
        ("postgresql:///t", False),
    ],
)
def test_tls_is_verified_by_default_for_any_host_off_loopback(url, is_verified):
    dsn = reaching.PostgresUrl(url).connect_arguments()["dsn"]
    assert ("sslmode=verify-full" in dsn) == is_verified


async def test_off_loopback_a_server_with_no_tls_needs_the_operators_word(
    postgres, off_loopback, open_database
):
    with pytest.raises(DatabaseUnavailable, match=r"Turn on TLS.*sslmode=disable"):
        await Database.open(postgres)
    assert not await one(await open_database(f"{postgres}?sslmode=disable"), HAS_TLS)


async def test_off_loopback_the_servers_certificate_is_verified(
    with_tls, off_loopback, open_database, monkeypatch
):
    url, certificate = with_tls
    for untrusted in (url, f"{url.replace('localhost', '127.0.0.1')}?sslrootcert={certificate}"):
        with pytest.raises(DatabaseUnavailable, match="Name the server's authority"):
            await Database.open(untrusted)
    assert await one(await open_database(f"{url}?sslrootcert={certificate}"), HAS_TLS)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # the system's authorities
    assert await one(await open_database(url), HAS_TLS)


async def test_channel_binding_is_never_weakened_to_unverified_tls(with_tls, open_database):
    url, certificate = with_tls
    url += "?sslmode=require&channel_binding=require"
    with pytest.raises(DatabaseUnavailable, match="Name the server's authority"):
        await Database.open(url)
    assert await one(await open_database(f"{url}&sslrootcert={certificate}"), HAS_TLS)


async def test_writers_take_turns_whatever_isolation_the_server_defaults_to(
    postgres, open_database
):
    url = f"{postgres}?options=-c%20default_transaction_isolation%3Dserializable"
    await count_to_twenty([await open_database(url) for _ in range(2)])


async def test_services_share_the_sessions_of_a_pgbouncer_in_transaction_mode(
    postgres, open_database
):
    with LocalPgBouncer(postgres) as pooler:
        databases = await asyncio.gather(*(open_database(pooler.address) for _ in range(2)))
        await count_to_twenty(databases)
        saved = [Environment.of({"N": str(number)}) for number in range(20)]
        await Environments(databases[0]).save(saved, now=0)
        found = await asyncio.gather(*(Environments(databases[1]).find(e.digest) for e in saved))
        assert found == [{"N": str(number)} for number in range(20)]

        with pytest.raises(DatabaseUnavailable, match=r"search_path.*any pooler") as refusal:
            await Database.open(f"{pooler.address}?search_path=lab")
        assert "password" not in str(refusal.value)
