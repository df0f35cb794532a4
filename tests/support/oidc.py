"""A third party's OpenID Connect provider, oidc-provider-mock, as a process on loopback.

Tenure reaches it through a relay, with which a test makes it be down, change its key, or hand out
an ID token that it really signed, but for another purpose.
"""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.support.servers import SCRIPTS
from tests.support.waiting import PATIENCE_SECONDS, wait_until

FETCH_SECONDS = 280  # Another script may hold the cache while it fetches a server.
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def call(url, method="GET", body=None, headers=None):
    """The response and its body. No redirect is followed."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, url.partition(parts.netloc)[2], body, headers or {})
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


@contextmanager
def provider_process(log):
    """Yields its address. Each has a new signing key."""
    command = ["env", f"PYTHON={sys.executable}", SCRIPTS / "oidc-provider", "--port", "0"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"(?<=running on )http://127\.0\.0\.1:\d+", log.read_text())

        try:
            yield wait_until(address, "the provider to listen", FETCH_SECONDS)[0]
        finally:
            process.kill()


def code_for(url, subject):
    """Do what a person does in a browser with a sign-in's URL."""
    response, _ = call(url, "POST", urlencode({"sub": subject}), FORM)
    return parse_qs(urlsplit(response.getheader("Location")).query)["code"][0]


class Provider(ThreadingHTTPServer):
    """`rewrite` may change each answer of the token endpoint. `asked` has each request to that."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.issuer = target, f"http://127.0.0.1:{self.server_port}"
        self.is_down, self.rewrite, self.asked = False, lambda answer: answer, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def set_user(self, subject, **claims):
        json_type = {"Content-Type": "application/json"}
        response, _ = call(f"{self.target}/users/{subject}", "PUT", json.dumps(claims), json_type)
        assert response.status == 204

    def end_sessions(self, subject):
        assert call(f"{self.target}/users/{subject}/revoke-tokens", "POST")[0].status == 204


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        provider, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if provider.is_down:
            return
        response, content = call(
            provider.target + self.path, self.command, body, dict(self.headers)
        )
        if self.path == "/oauth2/token":
            provider.asked.append({key: each[0] for key, each in parse_qs(body.decode()).items()})
            content = json.dumps(provider.rewrite(json.loads(content))).encode()
        self.send_response(response.status)
        for name in ("Content-Type", "Location"):
            if value := response.getheader(name):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = relay

    def log_message(self, *_):
        pass
