"""Refuses a job at submission if every host is on this machine, and its owner cannot run here.

The scheduler knows which hosts take which accounts, but not which accounts exist. It also knows
nothing of a local tier's agents before one is started.
"""

import asyncio
from collections.abc import Sequence

from tenure.projections.state.cluster import Cluster
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.pools import Provider
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.discovery.machine import machine_name
from tenure.services.agent.supervisor.accounts import account_of
from tenure.services.agent.supervisor.start_errors import CannotStart


class LocalAccounts:
    """`hosts` are those inside `tenure up`, and None is this machine."""

    def __init__(
        self, mode: AccountMode, hosts: Sequence[HostSpec] | None, is_pretend: bool
    ) -> None:
        self._mode = mode
        self._names = {machine_name()} if hosts is None else {host.name for host in hosts}
        self._is_pretend = is_pretend
        self._found: set[str] = set()  # A directory service may be slow, so each is sought once.

    async def require(self, cluster: Cluster, account: str) -> None:
        needs_no_switch = self._mode.switch_for(account) is None
        if needs_no_switch or account in self._found or not self._is_all_local(cluster):
            return
        if self._mode.only_account:
            raise BadInput(
                f"no job can run as the account {account!r}: `tenure up` is not root, so it runs "
                f"only the jobs of {self._mode.only_account}. Have it started as root or, if all "
                "trust each other, with --shared-account."
            )
        try:
            await asyncio.to_thread(account_of, account)
        except CannotStart as fault:
            raise BadInput(
                f"on {machine_name()}, {fault} A team that trusts each other can instead start "
                "`tenure up` with --shared-account."
            ) from None
        self._found.add(account)

    def _is_all_local(self, cluster: Cluster) -> bool:
        tiers = [tier for pool in cluster.config.pools for tier in pool.tiers]
        return (
            bool(self._names or tiers)
            and all(self._is_pretend or tier.provider is Provider.LOCAL for tier in tiers)
            and all(host.tier or name in self._names for name, host in cluster.hosts.items())
        )
