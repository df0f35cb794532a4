"""A real mail server, and a web server that stands for a chat. Both keep what they get."""

import asyncio
import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.controller import UnthreadedController


class Mail(NamedTuple):
    sender: str
    to: list[str]
    subject: str
    body: str


class Mailbox:
    """While `refusal` is set, the server answers each mail with it."""

    def __init__(self):
        self.mails, self.refusal, self.address = [], "", ""

    async def handle_DATA(self, server, session, envelope):
        if self.refusal:
            return self.refusal
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        addresses = envelope.mail_from, envelope.rcpt_tos
        self.mails.append(Mail(*addresses, message["subject"], message.get_content()))
        return "250 OK"

    def about(self, words):
        return [mail for mail in self.mails if words in mail.subject or words in mail.body]


@contextmanager
def mail_server(**smtp_options):
    box, loop = Mailbox(), asyncio.new_event_loop()
    controller = UnthreadedController(
        box, "127.0.0.1", 0, loop, server_hostname="localhost", **smtp_options
    )
    started = threading.Event()

    def serve():
        controller.begin()
        loop.call_soon(started.set)
        loop.run_forever()
        controller.end()
        loop.close()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    started.wait()
    box.address = f"127.0.0.1:{controller.server.sockets[0].getsockname()[1]}"
    try:
        yield box
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


class _ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.posts.append((self.path, json.loads(body or "{}")))
        self.send_response(307 if self.server.redirect_to else 200)
        self.send_header("Location", self.server.redirect_to)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def chat_server():
    """Its `posts` are pairs of a path and a JSON body. With `redirect_to`, it redirects them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ChatHandler) as server:
        server.posts, server.redirect_to = [], ""
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
