"""A cluster for a whole module, and a client of either kind behind one plain interface."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator

import pytest

from tenure import AsyncClient, AsyncJob, Client
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

BUDGETS = {"language": 3, "vision": 1, "language/pretrain": 2, "language/eval": 1}


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    config = pretend_config(hosts=2, budgets=BUDGETS, grace="1m", debug_lane=False)
    strict = {"PYTHONWARNINGS": "error::DeprecationWarning"}  # for the services and every command
    with LiveCluster(tmp_path_factory.mktemp("lab"), config, env=strict) as cluster:
        yield cluster


@pytest.fixture
def two_hosts(shared_lab):
    """The module's cluster of two hosts, with no job left from an earlier test."""
    yield shared_lab
    for job in reversed(shared_lab.client.jobs()):
        shared_lab.client.cancel(job.id)
    wait_until(lambda: not shared_lab.client.jobs(), "the jobs to end")


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    """This process knows of no cluster."""
    for name in [name for name in os.environ if name.startswith("TENURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TENURE_HOME", str(tmp_path))
    return tmp_path


class Blocking:
    """An async object whose methods run to their end when called."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        value = getattr(self._inner, name)
        return (lambda *a, **k: self._wait_for(value(*a, **k))) if callable(value) else value

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._wait_for(anext(self._inner))
        except StopAsyncIteration:
            raise StopIteration from None

    def _wait_for(self, value):
        if inspect.isawaitable(value):
            value = self._runner.get_loop().run_until_complete(value)
        is_async = isinstance(value, AsyncJob | AsyncIterator)
        return Blocking(value, self._runner) if is_async else value


@pytest.fixture(params=["plain", "async"])
def make_client(request, empty_home):
    """Takes `Client`'s arguments. A test that uses it runs for both clients."""
    made = []

    def make(*args, **kwargs):
        plain = request.param == "plain"
        client = (Client if plain else AsyncClient)(*args, **kwargs)
        made.append(client if plain else Blocking(client, runner))
        return made[-1]

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield make
        for client in made:
            client.close()
