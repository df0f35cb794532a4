"""Orders, from a real decision service to a provider that the test steers."""

import asyncio

import pytest
from msgspec.structs import replace

from tenure.projections.replica import Replica
from tenure.schemas.config.cluster import Config
from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.errors import TenureError
from tenure.schemas.events import ConfigChanged, OrderCarriedOut
from tenure.schemas.hosts import HostSpec
from tenure.schemas.limits import MAX_EVENTS_PER_STEP
from tenure.services.decision import autoscaler
from tenure.services.decision.service import DecisionService
from tenure.streams.events import send
from tests.support.api import stop
from tests.support.waiting import until

TIER = Tier("t", HostSpec("t", 8, 64, pool="p"), max_hosts=1, min_hosts=1)


class ScriptedProvider:
    def __init__(self):
        self.calls, self.stocked, self.failing_shrinks = [], asyncio.Event(), 0

    async def grow(self, host, seconds):
        self.calls.append(f"grow {host.name}")
        await self.stocked.wait()
        self.calls.append(f"grown {host.name}")

    async def keep(self, host):
        self.calls.append(f"keep {host.name}")

    async def shrink(self, host):
        self.calls.append(f"shrink {host.name}")
        if self.calls.count(self.calls[-1]) <= self.failing_shrinks:
            raise TenureError("the cloud is down")


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(autoscaler, "FIRST_PAUSE_SECONDS", 0)
    return ScriptedProvider()


async def configure(log, **terms):
    pool = PoolConfig("p", tiers=(replace(TIER, **terms),))
    await send(log, [ConfigChanged(Config(pools=(pool,)), "admin")])


async def await_fleet(log, last_order, under_way=0):
    replica = Replica(log.id)

    async def reached():
        await replica.catch_up(log)
        fleet = replica.cluster.fleet
        return (fleet.last_order, len(fleet.orders)) == (last_order, under_way)

    await until(reached, f"order {last_order}")


async def test_a_shrink_waits_for_the_grow_of_its_host(log, start, provider):
    start(DecisionService(log, provider=provider).run())
    await configure(log, join_timeout=2000)
    await await_fleet(log, 2, under_way=2)
    provider.stocked.set()
    await await_fleet(log, 2)
    assert provider.calls == ["grow p-t-1", "grown p-t-1", "shrink p-t-1"]


@pytest.mark.parametrize(("failures", "tries"), [(2, 3), (99, autoscaler.SHRINK_TRIES)])
async def test_a_shrink_is_tried_again_before_it_is_reported(log, start, provider, failures, tries):
    provider.failing_shrinks = failures
    provider.stocked.set()
    start(DecisionService(log, provider=provider).run())
    await configure(log, join_timeout=100)
    await await_fleet(log, 2)
    assert provider.calls.count("shrink p-t-1") == tries


@pytest.mark.parametrize(("was_answered", "grows"), [(False, 2), (True, 1)])
async def test_a_new_leader_takes_up_an_order_only_if_its_outcome_is_not_in_the_log(
    log, start, provider, was_answered, grows
):
    service = start(DecisionService(log, provider=provider).run())
    await configure(log)
    await until(lambda: provider.calls)
    await stop(service)
    backlog = [OrderCarriedOut(99)] * MAX_EVENTS_PER_STEP  # The first step does not get past it.
    await send(log, [*backlog, *[OrderCarriedOut(1)] * was_answered])
    provider.stocked.set()
    start(DecisionService(log, provider=provider).run())
    await configure(log, min_hosts=2, max_hosts=2)
    await await_fleet(log, 2)
    assert provider.calls.count("grow p-t-1") == grows and "keep p-t-1" in provider.calls
