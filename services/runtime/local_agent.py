"""What is special about the agent that runs inside `tenure up`.

Throughout, `hosts` are the pretend hosts that it runs, and None means this machine.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.projections.state.cluster import Cluster
from tenure.schemas.assignment import Assignment, Launch
from tenure.schemas.config.pools import Provider
from tenure.schemas.errors import BadInput
from tenure.schemas.events import AgentReport, HostSilent
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.people import Role, TokenView
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.http.tokens import new_secret
from tenure.schemas.units import format_duration
from tenure.schemas.wording import first_few
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.discovery.machine import machine_name
from tenure.services.agent.former_hosts import kill_runs_left_behind
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.host_token import HostToken
from tenure.services.agent.links.link import Rejected, RunNotFound
from tenure.services.agent.supervisor.accounts import account_of
from tenure.services.agent.supervisor.start_errors import CannotStart
from tenure.services.api.backend import Backend
from tenure.services.api.hosts.agents import assignment_after, launch_details
from tenure.services.client.home import Home
from tenure.services.runtime.home_files import reporting_write_errors, write_private
from tenure.streams.events import encode_event, send
from tenure.streams.log import Log
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)


class InProcessLink(ApiLink):
    """Calls the API directly, without HTTP, for the requests that are on every job's path."""

    def __init__(
        self, backend: Backend, url: str, token: str | HostToken, ca_file: Path | None
    ) -> None:
        super().__init__(url, token, ca_file)
        self._backend = backend

    async def assignment(self, host: str, after: int | None = None, wait: int = 0) -> Assignment:
        return await assignment_after(self._backend, host, after, wait)

    async def report(self, report: AgentReport) -> None:
        await self._backend.writer.append(Topic.HOSTS, [encode_event(report)])

    async def _launch(self, host: str, job: int) -> Launch:
        try:
            return await launch_details(self._backend, host, job)
        except NotFound as error:
            raise RunNotFound(str(error)) from error
        except BadInput as error:
            raise Rejected(str(error)) from error


def in_process_token(backend: Backend) -> str:
    """A token that lasts as long as this process, so that revoking others loses no local host."""
    secret = new_secret()
    backend.authenticator.in_process[secret] = TokenView(
        0, "tenure up", Role.ADMIN, (), time.time()
    )
    return secret


class LocalAccounts:
    """Refuses a job at submission if every host is on this machine and its owner cannot run here.

    The scheduler cannot do this itself. It does not know which accounts exist, and it knows nothing
    of a local tier's agents until one has started.
    """

    def __init__(
        self, mode: AccountMode, hosts: Sequence[HostSpec] | None, is_pretend: bool
    ) -> None:
        self._mode = mode
        self._names = {machine_name()} if hosts is None else {host.name for host in hosts}
        self._is_pretend = is_pretend
        self._found: set[str] = set()  # A directory service may be slow, so hits are cached.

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


async def drop_former_hosts(
    log: Log, replica: Replica, home: Home, hosts: Sequence[HostSpec] | None
) -> None:
    """Report as lost the hosts that this home ran at its last start and no longer runs.

    The scheduler would otherwise place jobs on them until their heartbeats timed out.
    """
    cluster = replica.cluster
    names = [machine_name()] if hosts is None else [host.name for host in hosts]
    file = home.own_hosts
    with reporting_write_errors(file):
        before = file.read_text(errors="replace").split() if file.exists() else []
    alive = {name for name, host in cluster.hosts.items() if host.lost is None}
    # After a restore into a new home, the old home's runs still execute on this machine.
    await kill_runs_left_behind(replica.head.origin, alive, home.agent_state)
    former = sorted(alive.intersection(before).difference(names))
    if idle := [name for name in former if not cluster.running_on(name)]:
        await send(log, [HostSilent(name) for name in idle])
    # A host with runs is left to time out, since leaving it out may have been a mistake.
    if busy := [name for name in former if cluster.running_on(name)]:
        logger.warning(
            "jobs still run on %s, which this start leaves out. Start again as before within %s, "
            "or those hosts are lost and their jobs requeued",
            first_few(busy),
            format_duration(cluster.config.policy.host_lost_after),
        )
    write_private(file, "".join(f"{name}\n" for name in names).encode())
