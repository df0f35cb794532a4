"""Both clients against a server that misbehaves on cue, as no healthy cluster will."""

import json
import multiprocessing
import socket
import ssl
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tenure import BadInput, Client, TenureError, Unavailable, Unconfirmed
from tenure.schemas.http.protocol import STEP_HEADER
from tenure.services.client import base
from tenure.services.client.calls import jobs

HANG_UP = None
EMPTY_LIST = (200, b"[]")
BUSY = (503, b'{"error": "the disk is full. Free some space."}')


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's replies in turn, and the last one from then on."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.client_address, self.path, body))
        self.server.steps.append(self.headers.get(STEP_HEADER))
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        self.close_connection = reply is HANG_UP
        if reply is not HANG_UP:
            self.send_response(reply[0])
            self.send_header("Location", "/elsewhere")
            for step in reply[2:]:
                self.send_header(STEP_HEADER, step)
            self.send_header("Content-Length", str(len(reply[1])))
            self.end_headers()
            self.wfile.write(reply[1])

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(*replies, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.replies, server.heard, server.steps = list(replies), [], []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, but not listening."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=lab -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "cert.pem", context


def test_one_connection_serves_many_calls_and_no_proxy(make_client, monkeypatch, closed_port):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, closed_port)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(EMPTY_LIST) as server:
        client = make_client(server.url, "token")
        assert [client.hosts(), client.budgets(), client.jobs()] == [[], [], []]
    assert len({peer for peer, _, _ in server.heard}) == 1


def test_a_forked_child_opens_a_connection_of_its_own(empty_home):
    with serving(EMPTY_LIST) as server, Client(server.url, "token") as client:
        client.hosts()
        child = multiprocessing.get_context("fork").Process(target=client.hosts)
        child.start()
        child.join()
        client.hosts()
    first, forked, last = (peer for peer, _, _ in server.heard)
    assert first == last != forked


def test_a_connection_that_the_server_has_closed_is_not_used_again(empty_home):
    """`starvation` is never retried, so it would otherwise fail."""
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]"
    with answering(reply) as server, Client(server.url, "token") as client:
        client.hosts()
        ((_, _, idle),) = client._transport._idle
        assert idle.sock.recv(1, socket.MSG_PEEK) == b""  # This waits for the server's close.
        assert client.starvation() == []


def test_a_submission_is_retried_with_one_key_and_then_gives_that_key(make_client):
    with serving(HANG_UP, BUSY) as server, pytest.raises(Unconfirmed, match="disk is full") as info:
        make_client(server.url, "token").submit(["true"])
    assert len(server.heard) > 1
    assert {json.loads(body)["key"] for _, _, body in server.heard} == {info.value.key}


def test_each_request_names_the_last_step_that_was_answered_for(make_client):
    def at(step):
        return (*EMPTY_LIST, step)

    with serving(at("7"), (*BUSY, "3"), at("9"), at("soon"), at("2"), EMPTY_LIST) as server:
        client = make_client(server.url, "token")
        for _ in range(5):
            client.hosts()
    assert server.steps == [None, "7", "7", "9", "9", "2"]


def test_a_token_is_not_asked_for_twice(make_client):
    with serving(HANG_UP) as server, pytest.raises(Unavailable, match="did not answer"):
        make_client(server.url, "token").create_token("researcher")
    assert len(server.heard) == 1


def test_a_closed_port_says_how_to_start_a_cluster(make_client, closed_port):
    with pytest.raises(Unavailable, match=r"connection refused.*tenure up"):
        make_client(closed_port, "token").whoami(patience=0)


def test_a_server_that_never_answers_is_given_up(make_client, monkeypatch):
    monkeypatch.setattr(base, "REPLY_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = make_client(f"http://127.0.0.1:{silent.getsockname()[1]}", "token")
        with pytest.raises(Unavailable, match="timed out"):
            client.whoami(patience=0)


def test_a_follow_resumes_at_its_cursor_and_tells_of_the_outage_once(make_client, monkeypatch):
    monkeypatch.setattr(base, "RETRY_SECONDS", 0)

    def page(data, cursor, complete):
        chunks = [{"run": 1, "host": "h", "offset": 0, "data": data}]
        return 200, json.dumps({"chunks": chunks, "cursor": cursor, "complete": complete}).encode()

    notices = []
    with serving(page("YQ==", "c1", False), BUSY, HANG_UP, page("Yg==", "c2", True)) as server:
        client = make_client(server.url, "token", on_outage=notices.append)
        assert [chunk.data for chunk in client.logs(1, follow=True)] == [b"a", b"b"]
    assert ["cursor=c1" in path for _, path, _ in server.heard] == [False, True, True, True]
    assert notices == ["the disk is full. Free some space. Still trying."]


@pytest.mark.parametrize("reply", [(200, b"<html>"), (404, b"<html>"), (302, b""), (500, b"\xff")])
def test_another_kind_of_server_is_named_as_the_cause(make_client, reply):
    with serving(reply) as server, pytest.raises(TenureError, match="TENURE_URL"):
        make_client(server.url, "token").hosts()
    assert len(server.heard) == 1


@contextmanager
def answering(raw):
    """Sends these bytes to each caller, and hangs up."""

    class Verbatim(Scripted):
        def do_GET(self):
            self.close_connection = True
            self.wfile.write(raw)

    with serving() as server:
        server.RequestHandlerClass = Verbatim
        yield server


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n[\r\n1\r\n]\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n[]",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]",
    ],
    ids=["in chunks", "until the close", "after an interim answer"],
)
def test_a_proxy_may_frame_the_answer_in_its_own_way(make_client, raw):
    with answering(raw) as server:
        assert make_client(server.url, "token").hosts() == []


@pytest.mark.parametrize("raw", [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n[]", b"SSH-2.0\r\n"])
def test_half_an_answer_or_another_protocol_is_no_answer(make_client, raw):
    with answering(raw) as server, pytest.raises(Unavailable, match="did not answer"):
        make_client(server.url, "token").whoami(patience=0)


def test_a_batch_is_split_by_count_and_by_size(make_client, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_BATCH_JOBS", 3)
    monkeypatch.setattr(jobs, "MAX_BATCH_BYTES", 5000)
    with serving(EMPTY_LIST) as server:
        client = make_client(server.url, "token")
        sizes = [1, 1, 1, 1, 3000, 3000, 9000]
        client.submit_batch(client.prepare(["x" * size], environment={}) for size in sizes)
    assert [len(json.loads(body)) for _, _, body in server.heard] == [3, 2, 1, 1]


def test_tls_needs_a_certificate_that_is_trusted(make_client, certificate, monkeypatch):
    file, context = certificate
    with serving(EMPTY_LIST, tls=context) as server:
        with pytest.raises(BadInput, match=r"not trusted.*TENURE_CA_FILE"):
            make_client(server.url, "token").hosts()
        for unreadable in (file.with_name("absent.pem"), file.with_name("key.pem")):
            with pytest.raises(BadInput, match="cannot read a certificate"):
                make_client(server.url, "token", ca_file=unreadable).hosts()
        assert not server.heard
        monkeypatch.setenv("TENURE_CA_FILE", str(file))
        assert make_client(server.url, "token").hosts() == []
