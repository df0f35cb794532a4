"""A real decision service, processor and API in this process, and callers that reach it by HTTP."""

import asyncio
import base64
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.changes import Person
from tenure.schemas.config.cluster import Budget, Config
from tenure.schemas.events import ConfigChanged, PeopleChanged
from tenure.schemas.http.people import Role, TokenRequest
from tenure.services.api.server import ApiServer
from tenure.services.decision.service import DecisionService

BUDGETS = ("language", "language/pretrain", "language/eval", "vision")
CONFIG = Config(tuple(Budget(name, 1.0) for name in BUDGETS))


async def stop(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


class Caller:
    def __init__(self, session, url, secret):
        self.session, self.url, self.secret = session, url, secret

    async def send(self, method, path, body=None, headers=None, **query):
        """The status and the decoded body. A request body of bytes is sent unchanged."""
        token = {"Authorization": f"Bearer {self.secret}"} if self.secret else {}
        async with self.session.request(
            method,
            self.url + path,
            params={name: str(value) for name, value in query.items()},
            headers=token | (headers or {}),
            **{"data" if isinstance(body, bytes) else "json": body},
        ) as response:
            self.headers = response.headers
            return response.status, await response.json(content_type=None)

    async def ok(self, method, path, body=None, **query):
        status, answer = await self.send(method, f"/v1/{path}", body, **query)
        assert status in (200, 204), answer
        return answer

    async def refusal(self, expected, method, path, body=None, **query):
        status, answer = await self.send(method, f"/v1/{path}", body, **query)
        assert status == expected, answer
        return answer["error"]

    def dial(self, ticket):
        token = {"Authorization": f"Bearer {self.secret}"} if self.secret else {}
        url = f"{self.url}/v1/relay/lines/{ticket['secret']}"
        return self.session.ws_connect(url, headers=token)

    async def get(self, path, **query):
        return await self.ok("GET", path, **query)

    async def post(self, path, body=None, **query):
        return await self.ok("POST", path, body, **query)

    async def submit(self, **fields):
        return await self.post("jobs", submission(**fields))

    async def join(self, host="h-1", gpus=8):
        return await self.post(f"agent/{host}/join", {"name": host, "gpus": gpus, "cpus": 4})

    async def upload(self, job, data, run=1, host="h-1", **fields):
        body = {"run": run, "host": host, "offset": 0, "data": base64.b64encode(data).decode()}
        await self.post(f"agent/{host}/jobs/{job}/output", body | fields)

    async def end_run(self, job, run=1, ending="exited", code=0, host="h-1"):
        report = {"job": job, "run": run, "host": host, "ending": ending, "exit_code": code}
        await self.report("run_exited", **report)

    async def report(self, kind, host="h-1", **fields):
        await self.post(f"agent/{host}/reports", [{"type": kind, "host": host, **fields}])

    async def finish(self, job):
        await self.end_run(job)
        return await self.get(f"jobs/{job}", wait=30)


def submission(**fields):
    return {"command": ["train", "--secret"], "folder": "/home/work", "gpus": 1, **fields}


class Lab:
    """Budgets as in CONFIG, and the host h-1 with 8 GPUs. No agent runs: tests play its part."""

    def __init__(self, log, database, session, stack):
        self.log, self.database, self.session, self._stack = log, database, session, stack

    def start(self, service):
        task = asyncio.create_task(service.run())
        self._stack.push_async_callback(stop, task)
        return task

    async def start_api(self, **options):
        """Return the server, its task and its URL."""
        sock = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = ApiServer(self.log, self.database, sock, **options)
        task, ready = asyncio.create_task(server.run()), asyncio.create_task(server.ready.wait())
        await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
        await stop(ready)
        if task.done():
            task.result()
        self._stack.push_async_callback(stop, task)
        scheme = "https" if options.get("tls") else "http"
        return server, task, f"{scheme}://127.0.0.1:{sock.getsockname()[1]}"

    async def admin_of_new_api(self, **options):
        *_, url = await self.start_api(**options)
        return Caller(self.session, url, self.admin.secret)

    async def caller(self, user, role=Role.RESEARCHER, *budgets):
        if budgets:
            person = Person(user, **{"manages" if role is Role.MANAGER else "budgets": budgets})
            await self.backend.writer.send(PeopleChanged((person,), "admin"))
        token = await Tokens(self.database).create(TokenRequest(user, role))
        await self.backend.token_history.record()  # Or it would add a step at any moment.
        return Caller(self.session, self.url, token.secret)


@asynccontextmanager
async def running_lab(log, database, **api_options):
    async with aiohttp.ClientSession() as session, AsyncExitStack() as stack:
        lab, decider = Lab(log, database, session, stack), DecisionService(log)
        lab.deciding = lab.start(decider)
        await decider.leading.wait()
        lab.processing = lab.start(Processor(log, database))
        lab.server, lab.serving, lab.url = await lab.start_api(**api_options)
        lab.backend = lab.server.backend
        await lab.backend.writer.send(ConfigChanged(CONFIG, "admin"))
        lab.admin = await lab.caller("admin", Role.ADMIN)
        await lab.admin.join()
        yield lab
