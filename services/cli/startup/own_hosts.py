"""Notices when a home no longer runs a host that it ran before, such as a pretend one.

The scheduler would else place jobs there until it found the host silent.
"""

import logging
from collections.abc import Sequence

from tenure.projections.replica import Replica
from tenure.schemas.events import HostSilent
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import first_few, format_duration
from tenure.services.agent.discovery.machine import machine_name
from tenure.services.agent.former_hosts import kill_runs_left_behind
from tenure.services.cli.private_files import write_private, writing
from tenure.services.client.home import Home
from tenure.streams.events import send
from tenure.streams.log import Log

logger = logging.getLogger(__name__)


async def let_go_of_former_hosts(
    log: Log, replica: Replica, home: Home, hosts: Sequence[HostSpec] | None
) -> None:
    cluster = replica.cluster
    names = [machine_name()] if hosts is None else [host.name for host in hosts]
    file = home.path / "own-hosts"
    with writing(file):
        before = file.read_text(errors="replace").split() if file.exists() else []
    alive = {name for name, host in cluster.hosts.items() if host.lost is None}
    # After a restore into a new home, the old home's runs still execute on this machine.
    await kill_runs_left_behind(replica.head.origin, alive, home.agent_state)
    former = sorted(alive.intersection(before).difference(names))
    if idle := [name for name in former if not cluster.running_on(name)]:
        await send(log, [HostSilent(name) for name in idle])
    # A busy host gets its time, since this start may be the mistake.
    if busy := [name for name in former if cluster.running_on(name)]:
        logger.warning(
            "jobs still run on %s, which this start leaves out. Start again as before within %s, "
            "or those hosts are lost and their jobs requeued",
            first_few(busy),
            format_duration(cluster.config.policy.host_lost_after),
        )
    write_private(file, "".join(f"{name}\n" for name in names).encode())
