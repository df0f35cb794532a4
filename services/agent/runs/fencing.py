"""The agent's part in keeping two runs of a job from executing together.

A run that replaces a lost one first writes a marker in the job's folder, and waits. The lost run's
supervisor, being out of contact, polls for that marker and kills its run. The markers themselves
are in supervisor/fence.py, and heartbeat.py says what counts as contact.
"""

import asyncio
import errno
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import BlockingCaller, wait_for_event
from tenure.services.agent.supervisor.fence import WAIT_SECONDS, Fence
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart

FOLDER_TIMEOUT_SECONDS = 60.0
# With these errors the job cannot write in its folder either, so there is nothing to protect.
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)

logger = logging.getLogger(__name__)


class Fencing:
    """One run's markers. `fence` stays None for a leased run, which ends before the next starts."""

    def __init__(self, host: str) -> None:
        self.fence: Fence | None = None
        self.contact_until = 0.0
        self._host = host
        self._cluster = ""
        self._lost_on: Sequence[str] | None = None  # as the newest assignment has it
        self._marked: set[str] = set()
        self._all_confirmed = asyncio.Event()
        self._waited_seconds = 0.0
        self._has_removed_own = False

    def begin(self, cluster: str, host_contact_until: float) -> None:
        """Call it before fetching the job's details. That fetch proves contact as of now."""
        self._cluster = cluster
        self.contact_until = max(host_contact_until, boot_seconds())

    def adopt(self, fence: Fence | None) -> None:
        self.fence = fence
        self._marked = set(fence.lost_on if fence else ())

    async def fence_off_lost_runs(
        self, run: AssignedRun, launch: Launch, account: str | None
    ) -> None:
        """Returns once no earlier run of the job can be executing."""
        if run.lease_term:
            return
        command, began = launch.command, boot_seconds()
        lost_on = run.lost_on if self._lost_on is None else self._lost_on
        may_be_missing = command.shell is not None or command.snapshot
        self.fence = Fence(
            command.folder, self._cluster, run.job, run.run, account, lost_on, may_be_missing
        )
        if lost_on:
            await write_markers(self.fence)
            self._marked = set(lost_on)
            # A host may have confirmed while the markers were being written.
            self.update_lost_hosts(lost_on if self._lost_on is None else self._lost_on)
            await wait_for_event(self._all_confirmed, seconds(run.fence_delay) + WAIT_SECONDS)
            self._waited_seconds = boot_seconds() - began

    def add_to(self, request: RunRequest) -> RunRequest:
        """The time limit kept running during the wait, so its warning comes that much sooner."""
        if warn_after := request.warn_after_seconds:
            warn_after = max(warn_after - self._waited_seconds, warn_after / 2)
        return request._replace(
            fence=self.fence, contact_until=self.contact_until, warn_after_seconds=warn_after
        )

    def update_lost_hosts(self, hosts: Sequence[str]) -> None:
        """A host that is no longer listed has confirmed that its run is gone: its marker can go."""
        self._lost_on = hosts
        if not hosts:
            self._all_confirmed.set()
        if self.fence:
            for host in sorted(self._marked.difference(hosts)):
                self._marked.remove(host)
                remove_markers(self.fence, host)

    def remove_own_markers(self) -> None:
        """Removes the markers aimed at this lost run, since the run that wrote them may be over."""
        if self.fence and not self._has_removed_own:
            self._has_removed_own = True
            remove_markers(self.fence, self._host)


async def write_markers(fence: Fence) -> None:
    def write() -> None:
        fence.take_account()  # It changes this thread alone, which is then thrown away.
        fence.write_markers()

    try:
        await BlockingCaller().call(write, FOLDER_TIMEOUT_SECONDS)
    except (CannotStart, ValueError):
        return  # The launch fails for the same cause, and its message explains it.
    except OSError as error:
        cause = error.strerror or f"no answer in {FOLDER_TIMEOUT_SECONDS:g}s"
        fault = f"the marker that stops its lost run cannot be written in its folder: {cause}"
        if error.errno not in _UNWRITABLE:
            raise OSError(error.errno, fault) from error
        logger.warning("job %d starts, though %s", fence.job, fault, extra={"job": fence.job})


def remove_markers(fence: Fence, host: str) -> None:
    """Works in the background, and ignores errors: a marker that stays does no harm."""
    deadline = boot_seconds() + WAIT_SECONDS

    def remove() -> None:
        with suppress(OSError, ValueError, CannotStart):
            fence.take_account()
            fence.remove_markers(host, deadline)

    threading.Thread(target=remove, daemon=True).start()
