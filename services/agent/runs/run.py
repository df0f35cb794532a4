"""A run's life on one host: launched or adopted, watched, shipped, and ready to report."""

import asyncio
import logging
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.events import RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending
from tenure.schemas.units import seconds
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.discovery.machine import LocalMachine
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.linux.process_stats import ProcessScanner
from tenure.services.agent.linux.systemd import Lingering
from tenure.services.agent.patience import patiently, pauses
from tenure.services.agent.reconciler import RunId, RunStatus
from tenure.services.agent.runs.fencing import Fencing
from tenure.services.agent.runs.grant import Grant, apply_limits, limit_gpu_memory, take_down
from tenure.services.agent.runs.handles import LauncherHandle, SupervisorHandle
from tenure.services.agent.runs.log_upload import UPLOADS_AT_ONCE, LogUploader
from tenure.services.agent.runs.request import request_for
from tenure.services.agent.supervisor.control import Control, Lease
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRecord

DETAILS_TRIES = 20  # about half a minute, for an API that is behind the journal
OUTPUT_SECONDS = 1.0  # that an exit waits for the last of its run's output to be stored

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentContext:
    """What all the hosts of one process share."""

    link: ControlLink
    disk: IoThreads
    launcher: LauncherHandle
    accounts: AccountMode
    is_real: bool = False  # The one host is this machine, with its devices and its disk.
    machine: LocalMachine = field(default_factory=LocalMachine)
    census: ProcessScanner = field(default_factory=ProcessScanner)
    lingering: Lingering | None = None
    uploads: asyncio.Semaphore = field(default_factory=partial(asyncio.Semaphore, UPLOADS_AT_ONCE))


class LocalRun:
    def __init__(
        self,
        spec: HostSpec,
        id: RunId,
        folder: RunFolder,
        means: AgentContext,
        changed: Callable[[], None],
    ) -> None:
        self.process = SupervisorHandle(folder, means.disk)
        self.grant = Grant()
        self.fencing = Fencing(spec.name)
        self._host = spec.name
        self._agent = spec.agent
        self._id = id
        self._means = means
        self._changed = changed
        self._orders: set[Control] = set()
        self._fetching: asyncio.Task[Launch] | None = None
        self._ended = asyncio.Event()
        self._exit: RunExited | None = None
        self._is_shipping = False
        self._is_adopted = True
        self._lease_since = -math.inf
        self._renewed = asyncio.Event()

    @property
    def local(self) -> RunStatus:
        grant, alive = self.grant, not self._ended.is_set()
        return RunStatus(
            grant.gpus, alive, self._exit, grant.gpu_part, grant.devices, self._is_shipping
        )

    def tell(self, order: Control) -> None:
        if order not in self._orders:
            self._orders.add(order)
            self.process.tell(order)
            if self._fetching is not None:
                self._fetching.cancel()

    def renew(self, since: float) -> None:
        self._lease_since = max(self._lease_since, since)
        self.process.renew(self._lease_since)
        self._renewed.set()

    def note_contact(self, until: float) -> None:
        self.fencing.contact_until = max(self.fencing.contact_until, until)
        if self.fencing.fence:  # A supervisor of 0.1.0 has none, and could not read the message.
            self.process.note_contact(until)

    async def launch(self, run: AssignedRun, may_ship: asyncio.Event) -> None:
        try:
            details = await self._details(run)
            if details is None or self._orders:
                return await self.give_back(may_ship)
            await self._prepare_host(details)
            await self._means.disk.do(self._start, run, details)
        except (Rejected, OSError) as fault:
            about = self._id._asdict() | {"host": self._host}
            logger.warning(
                "cannot launch job %d on %s: %s", run.job, self._host, fault, extra=about
            )
            detail = getattr(fault, "strerror", None) or "the API did not give its command"
            return await self.give_back(may_ship, Ending.LAUNCH_FAILED, detail)
        for order in self._orders:  # These came while it was being started.
            self.process.tell(order)
        if run.lease_term:
            self.process.renew(self._lease_since)
        self._is_adopted = False
        return await self.watch(may_ship)

    async def give_back(
        self, may_ship: asyncio.Event, ending: Ending = Ending.WITHDRAWN, detail: str = ""
    ) -> None:
        """End a run of which nothing was started."""
        self.process.close()
        record = RunRecord(ending=ending, detail=detail)
        await self._means.disk.do(self.process.record_unlaunched, record)
        await self.watch(may_ship, record)

    async def watch(self, may_ship: asyncio.Event, record: RunRecord | None = None) -> None:
        """With a `record`, it has ended already."""
        async with asyncio.TaskGroup() as tasks:
            shipping = tasks.create_task(self._ship(may_ship))
            record = record or await self.process.wait()
            await take_down(self.grant, self._means.disk)
            self._ended.set()
            if record.is_silent and not self._may_be_lost(record):
                shipping.cancel()
            else:
                self._changed()  # Its GPUs may be wanted before its output is shipped.
                await asyncio.wait([shipping], timeout=OUTPUT_SECONDS)
                self._is_shipping = not shipping.done()
            self._finish(record)
        if self._is_shipping:
            self._is_shipping = False
            self._changed()

    async def _details(self, run: AssignedRun) -> Launch | None:
        """None if an order comes first, as it may while the API is down."""
        if self._orders:
            return None
        self._fetching = fetching = asyncio.create_task(self._prepare(run))
        try:
            await asyncio.wait([fetching])
        finally:
            fetching.cancel()
        return None if fetching.cancelled() else fetching.result()

    async def _prepare(self, run: AssignedRun) -> Launch:
        details = await self._fetch()
        while run.lease_term:
            lease = Lease(seconds(run.lease_term), seconds(run.grace), self._lease_since)
            if boot_seconds() < lease.lapses_at:
                break
            self._renewed.clear()
            await self._renewed.wait()
        account = self._means.accounts.switch_for(details.user)
        await self.fencing.clear_the_way(run, details, account)
        return details

    async def _fetch(self) -> Launch:
        fetch = partial(self._means.link.launch_details, self._host, self._id.job)
        for _, pause in zip(range(DETAILS_TRIES), pauses(), strict=False):
            try:
                return await patiently(fetch)
            except Rejected as fault:
                if not fault.may_pass:
                    raise
            await asyncio.sleep(pause)
        return await patiently(fetch)

    async def _prepare_host(self, details: Launch) -> None:
        means = self._means
        if means.lingering:
            await means.lingering.keep(means.accounts.switch_for(details.user))
        if means.machine.cgroups:
            await means.disk.do(means.machine.cgroups.restore)
        await limit_gpu_memory(self.grant)

    def _start(self, run: AssignedRun, details: Launch) -> None:
        record = RunRecord(tag=uuid.uuid4().hex, gpu_mask=sum(1 << gpu for gpu in run.gpus))
        folder, account = self.process.folder, self._means.accounts.switch_for(details.user)
        request = request_for(run, details, self._host, folder, record.tag, account, self.grant)
        if run.lease_term:
            request = request._replace(lease_since=self._lease_since)
        request = request._replace(limits=apply_limits(self.grant, self._means.machine))
        self.process.launch(self._means.launcher, record, self.fencing.added_to(request))
        self.grant.save(folder.grant)
        if self.fencing.fence:
            self.fencing.fence.save(folder.fence)

    def _may_be_lost(self, record: RunRecord) -> bool:
        """A lost run's readers are told of a gap unless its end is sent, even with no output.

        A failure waits for the host's checks, which may find the host dead.
        """
        return self._is_adopted or Control.KILL in self._orders or record.exit_code != 0

    async def _ship(self, may_ship: asyncio.Event) -> None:
        await may_ship.wait()
        means, folder = self._means, self.process.folder
        shipper = LogUploader(self._host, self._id, folder, means.link, means.disk, means.uploads)
        await shipper.run(self._ended)

    def _finish(self, record: RunRecord) -> None:
        ending = Ending(record.ending or Ending.VANISHED)
        held_by = self._agent if self._is_shipping else ""
        self._exit = RunExited(
            *self._id,
            self._host,
            ending,
            record.exit_code,
            record.detail,
            held_by,
            record.out_of_memory,
        )
        about = self._id._asdict() | {"host": self._host}
        logger.debug("job %d, run %d on %s: %s", *self._id, self._host, ending, extra=about)
        self._changed()
