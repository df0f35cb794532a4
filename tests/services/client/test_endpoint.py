import asyncio
import os
import socket
from contextlib import suppress

import pytest

from tenure import AsyncClient, BadInput, Client, Unavailable
from tenure.services.client.endpoint import EndpointFinder, parse_address

OWN = "https://127.0.0.1:7001"


@pytest.fixture
def home(empty_home):
    (empty_home / "url").write_text(f"{OWN}\n")
    (empty_home / "token").write_text("admin-secret\n")
    (empty_home / "ca.pem").write_text("")
    return empty_home


def find(url=None, token=None):
    return EndpointFinder(url, token, None).endpoint()


def test_the_home_gives_the_address_token_and_certificate(home):
    found = find()
    assert (str(found.address), found.token) == (OWN, "admin-secret")
    assert found.ca_file == str(home / "ca.pem")
    assert "admin-secret" not in repr(found)


def test_arguments_override_variables_which_override_the_home(home, monkeypatch):
    monkeypatch.setenv("TENURE_TOKEN", " from-variable\n")
    assert (str(find().address), find().token) == (OWN, "from-variable")
    monkeypatch.setenv("TENURE_URL", "https://lab.example/tenure/")
    assert (str(find().address), find().ca_file) == ("https://lab.example:443/tenure", None)
    given = find("http://[::1]:9", "from-argument")
    assert (str(given.address), given.token) == ("http://[::1]:9", "from-argument")


@pytest.mark.parametrize(
    "other", ["https://127.0.0.1:7002", "http://127.0.0.1:7001", "https://lab.example:7001"]
)
def test_the_homes_token_goes_to_no_other_server(home, monkeypatch, other):
    monkeypatch.setenv("TENURE_URL", f"{OWN}/")
    assert find().token == "admin-secret"
    monkeypatch.setenv("TENURE_URL", other)
    with pytest.raises(BadInput, match="Set TENURE_TOKEN"):
        find()


@pytest.mark.parametrize(
    "host", ["lab.example", "192.0.2.1", "127.0.0.1.example", "localhost.example", "0.0.0.0"]
)
def test_plain_http_is_for_loopback_only(host):
    with pytest.raises(BadInput, match="plain HTTP"):
        parse_address(f"http://{host}:80")


@pytest.mark.parametrize(
    "url",
    ["lab:80", "ftp://h", "https://", "https://h:x", "https://[", "https://a..b", "https://u@h"],
)
def test_a_broken_address_is_refused(url):
    with pytest.raises(BadInput, match="https://HOST:PORT"):
        parse_address(url)


@pytest.mark.parametrize("token", ["a\r\nHost: b", "a b", "é", " "])
def test_a_token_cannot_break_out_of_its_header(home, token):
    with pytest.raises(BadInput, match="TENURE_TOKEN"):
        find(token=token)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(home, encoding):
    (home / "url").write_bytes(f"{OWN}\r\n".encode(encoding))
    (home / "token").write_bytes("secret\r\n".encode(encoding))
    assert (str(find().address), find().token) == (OWN, "secret")


def test_with_no_cluster_it_says_how_to_start_one(empty_home):
    with pytest.raises(Unavailable, match="tenure up"):
        find()


def test_after_an_outage_the_home_is_read_again(home):
    finder = EndpointFinder(None, None, None)
    finder.endpoint()
    (home / "url").unlink()
    finder.invalidate()
    assert finder.endpoint().address.port == 7001
    (home / "url").write_text("https://127.0.0.1:7002")
    finder.invalidate()
    assert finder.endpoint().address.port == 7002


async def ask_asynchronously():
    async with AsyncClient() as client:
        await client.hosts()


@pytest.mark.parametrize(
    "ask", [lambda: Client().hosts(), lambda: asyncio.run(ask_asynchronously())]
)
def test_the_homes_token_is_not_sent_to_another_account_that_took_its_port(home, monkeypatch, ask):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (home / "log.db").touch()
        (home / "url").write_text(f"http://127.0.0.1:{server.getsockname()[1]}")
        if os.geteuid() == 0:
            os.fchown(server.fileno(), 54321, -1)
        else:  # Only root can give a socket away, so the home passes for another account's.
            monkeypatch.setattr(EndpointFinder, "_home_server_uid", lambda *_: 54321)
            monkeypatch.setattr(os, "geteuid", lambda: 54321)
        with pytest.raises(Unavailable, match="another account"):
            ask()
        server.setblocking(False)
        with suppress(BlockingIOError), server.accept()[0] as connection:
            assert connection.recv(4096) == b""
