"""The agent's part in "one run at a time": it writes a run's markers, waits, and removes them.

A supervisor looks for markers only when it is out of contact. Contact is shown as a lease is
renewed: by a heartbeat that was taken, and an assignment fetched after it that still has the run.
"""

import asyncio
import errno
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tenure.schemas.assignment import AssignedRun, Assignment, Launch
from tenure.schemas.limits import CONTACT_HEARTBEATS
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import BlockingCaller, wait_for_event
from tenure.services.agent.supervisor.fence import WAIT_SECONDS, Fence
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart

FOLDER_PATIENCE_SECONDS = 60.0
# The job cannot write there either, or cannot start at all.
_CLOSED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR)

logger = logging.getLogger(__name__)


def contact_until(heartbeat_sent: float, assignment: Assignment) -> float:
    return heartbeat_sent + CONTACT_HEARTBEATS * seconds(assignment.heartbeat_every)


class Fencing:
    """Of one run. `fence` stays None for a leased run, which has ended before its next starts."""

    def __init__(self, host: str) -> None:
        self.fence: Fence | None = None
        self._cluster = ""
        self.contact_until = 0.0
        self._waited_seconds = 0.0
        self._host = host
        self._marked: set[str] = set()
        self._lost_on: Sequence[str] | None = None
        self._all_gone = asyncio.Event()
        self._has_removed_own = False

    def begin(self, cluster: str, host_contact_until: float) -> None:
        """Call it before the job's details are fetched: the API gives those only for a live run."""
        self._cluster = cluster
        self.contact_until = max(host_contact_until, boot_seconds())

    def adopt(self, fence: Fence | None) -> None:
        self.fence = fence
        self._marked = set(fence.lost_on if fence else ())

    async def clear_the_way(self, run: AssignedRun, launch: Launch, account: str | None) -> None:
        """Return once no earlier run of the job can be executing."""
        if run.lease_term:
            return
        command, began = launch.command, boot_seconds()
        lost_on = run.lost_on if self._lost_on is None else self._lost_on
        is_shell = command.shell is not None
        self.fence = Fence(
            command.folder, self._cluster, run.job, run.run, account, lost_on, is_shell
        )
        if lost_on:
            await write_markers(self.fence)
            self._marked = set(lost_on)
            self.note_lost_on(lost_on if self._lost_on is None else self._lost_on)
            await wait_for_event(self._all_gone, seconds(run.fence_delay) + WAIT_SECONDS)
            self._waited_seconds = boot_seconds() - began

    def added_to(self, request: RunRequest) -> RunRequest:
        """The time limit has run through the wait, so its warning is that much sooner."""
        if warn_after := request.warn_after_seconds:
            warn_after = max(warn_after - self._waited_seconds, warn_after / 2)
        return request._replace(
            fence=self.fence, contact_until=self.contact_until, warn_after_seconds=warn_after
        )

    def note_lost_on(self, hosts: Sequence[str]) -> None:
        """Those that are no longer among them have confirmed that their old run is gone."""
        self._lost_on = hosts
        if not hosts:
            self._all_gone.set()
        if self.fence:
            for host in sorted(self._marked.difference(hosts)):
                self._marked.remove(host)
                remove_markers(self.fence, host)

    def remove_own_markers(self) -> None:
        """For a lost run that is gone. The run that wrote them may have ended long ago."""
        if self.fence and not self._has_removed_own:
            self._has_removed_own = True
            remove_markers(self.fence, self._host)


async def write_markers(fence: Fence) -> None:
    try:
        await BlockingCaller().do(partial(_write, fence), FOLDER_PATIENCE_SECONDS)
    except (CannotStart, ValueError):
        return  # The job's own start says what is wrong.
    except OSError as error:
        cause = error.strerror or f"no answer in {FOLDER_PATIENCE_SECONDS:g}s"
        fault = f"its folder takes no marker for the run that was lost: {cause}"
        if error.errno not in _CLOSED:
            raise OSError(error.errno, fault) from error
        logger.warning("job %d starts, though %s", fence.job, fault, extra={"job": fence.job})


def remove_markers(fence: Fence, host: str) -> None:
    """Nothing waits for it, since a marker that stays does no harm."""
    deadline = boot_seconds() + WAIT_SECONDS
    threading.Thread(target=_remove, args=(fence, host, deadline), daemon=True).start()


def _write(fence: Fence) -> None:
    fence.take_account()
    fence.write_markers()


def _remove(fence: Fence, host: str, deadline: float) -> None:
    with suppress(OSError, ValueError, CannotStart):
        fence.take_account()
        fence.remove_markers(host, deadline)
