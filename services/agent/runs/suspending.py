"""What one agent process does about suspending, for all its hosts.

It says in each host's description whether it can suspend, and which hosts are *like* it: those with
the same traits and the same folder of images. It also deletes the images that no job will restore.
"""

import asyncio
import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Assignment, ImageId, Launch
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.errors import TenureError
from tenure.schemas.hosts import HostSpec
from tenure.schemas.limits import MAX_IMAGES_PER_QUERY
from tenure.schemas.system.run_variables import RUN_FILE, RUN_FILE_VARIABLE
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.links.link import ControlLink
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.runs.suspend_trial import Ability
from tenure.services.agent.supervisor.accounts import agent_library_path, agent_path
from tenure.services.agent.supervisor.run_folder import RunRequest, SuspendPlan
from tenure.services.agent.supervisor.suspend import images
from tenure.services.agent.supervisor.suspend.images import ImageName

T = TypeVar("T")

IMAGES = "tenure-images"  # It is made in the configured folder, or else in the state folder.
FOLDER_TIMEOUT_SECONDS = 10.0
SWEEP_EVERY_SECONDS = 20.0
RESTORE_FACTOR = 3  # Nobody waits for a restore's GPUs, so it has this many times `dump_time`.
SHORTEST_RESTORE_SECONDS = 60.0
MAX_FAULT_LENGTH = 400

logger = logging.getLogger(__name__)


class SuspendSupport:
    def __init__(self, state_folder: Path = Path()) -> None:
        self.ability = Ability()
        self._state_folder = state_folder
        self._settings: SuspendSettings | None = None  # None until the first assignment
        self._cluster = ""
        self._folder = state_folder / IMAGES
        self._swept = {self._folder}  # A change of the settings leaves images in earlier folders.
        self._kind = ""
        self._folder_fault = ""
        self._lock = asyncio.Lock()
        self._callers: dict[Path, BlockingCaller] = defaultdict(BlockingCaller)

    async def describe(self, spec: HostSpec, assignment: Assignment) -> HostSpec:
        """Take in the assignment's settings, and return the spec with what follows from them."""
        self._cluster = assignment.cluster
        async with self._lock:
            if assignment.suspend != self._settings:
                self._settings = assignment.suspend
                self._folder = Path(self._settings.folder or self._state_folder, IMAGES)
                self._kind = ""
                self._swept.add(self._folder)
                await self._open_folder()
        return replace(
            spec,
            suspend_kind=self._kind,
            suspends_gpus=bool(self._kind) and self.ability.suspends_gpus,
            has_real_gpus=self.ability.has_real_gpus,
            suspend_fault=(self._folder_fault or self.ability.fault)[:MAX_FAULT_LENGTH],
        )

    def add_to(
        self, request: RunRequest, run: AssignedRun, launch: Launch, grant: Grant
    ) -> RunRequest:
        """A container's processes, and Slurm's steps, are not all below the run's first process."""
        settings, command = self._settings, launch.command
        is_plain = bool(request.ranks) and not (command.container or command.slurm)
        if not (settings and self.ability.criu and is_plain and (run.dump_time or run.image)):
            return request
        may_dump = self._kind and (self.ability.suspends_gpus or not grant.gpu_uuids)
        plan = SuspendPlan(
            criu=self.ability.criu,
            search_path=agent_path(),
            host_kind=self._kind,
            dump_to=self._path(run.job, run.run),
            dump_seconds=seconds(run.dump_time) if may_dump else 0,
            max_image_mib=settings.max_image_mib,
            always=run.always_suspends,
            gpu_uuids=grant.gpu_uuids,
            gpu_memory_mib=grant.gpu_memory_mib * len(grant.gpu_uuids),
            library_path=agent_library_path(),
        )
        if run.image:
            patience = max(RESTORE_FACTOR * seconds(settings.dump_time), SHORTEST_RESTORE_SECONDS)
            plan = plan._replace(
                restore_from=self._path(run.job, run.image.run),
                restore_digest=run.image.digest,
                restore_mib=run.image.size_mib,
                restore_seconds=patience,
            )
        variables = request.variables | {RUN_FILE_VARIABLE: str(RUN_FILE)}
        return request._replace(suspend=plan, variables=variables)

    async def run(self, link: ControlLink, hosts: Mapping[str, Callable[[], None]]) -> None:
        """Sweep the folder, and wake the hosts if its state changes: it may be mounted late."""
        while hosts:  # An agent that has lost CRIU may still have images to delete.
            await asyncio.sleep(SWEEP_EVERY_SECONDS)
            if self._settings is None:
                continue
            before = self._kind, self._folder_fault
            await self._open_folder()
            if before != (self._kind, self._folder_fault):
                for wake in hosts.values():
                    wake()
            for folder in sorted(self._swept):
                with suppress(OSError, TenureError):  # The next sweep tries again.
                    await self._sweep(folder, link, min(hosts), seconds(self._settings.keep_images))

    async def _open_folder(self) -> None:
        if not self.ability.criu:
            return
        folder, kind, fault = self._folder, "", ""
        try:
            id = await self._call(_folder_id, folder, folder)
            kind = sha256(f"{self.ability.traits} {id}".encode()).hexdigest()[:12]
        except OSError as error:
            if isinstance(error, TimeoutError) and self._kind:
                return  # A folder that is only slow must not cost the jobs that wait their images.
            fault = f"{folder} cannot be used: {error.strerror or 'it does not answer'}"
        if folder == self._folder:
            if fault and fault != self._folder_fault:
                logger.warning("no run is suspended, since %s", fault)
            self._kind, self._folder_fault = kind, fault

    async def _sweep(self, folder: Path, link: ControlLink, host: str, keep_seconds: float) -> None:
        """The folder is listed before the API is asked, so no image is newer than the answer."""
        ours = ImageName.of(self._cluster, 0, 0).cluster
        is_shared = folder.parent != self._state_folder
        ids: dict[Path, ImageId] = {}
        for path, name, age in await self._call(_list, folder, folder):
            # Another cluster may share the folder, and has its own age limit.
            if age > keep_seconds and (name.cluster == ours or not is_shared):
                await self._call(images.delete, path, folder)
            elif name.cluster == ours:
                ids[path] = name.job, name.run
        listed, wanted = list(ids.values()), set()
        for start in range(0, len(listed), MAX_IMAGES_PER_QUERY):
            wanted.update(await link.wanted_images(host, listed[start:][:MAX_IMAGES_PER_QUERY]))
        for path, id in ids.items():
            if id not in wanted:
                await self._call(images.delete, path, folder)

    async def _call(self, function: Callable[[Path], T], path: Path, folder: Path) -> T:
        """A call that times out goes on, and the next one for that folder waits for it."""
        return await self._callers[folder].call(partial(function, path), FOLDER_TIMEOUT_SECONDS)

    def _path(self, job: int, run: int) -> str:
        return str(self._folder / str(ImageName.of(self._cluster, job, run)))


def _folder_id(folder: Path) -> str:
    """Hosts that read the same id share the folder, which the same path alone does not prove.

    It is the target of a link, because a link is made whole or not at all, even on a full disk.
    """
    folder.mkdir(mode=0o700, exist_ok=True)
    images.require_private(folder)
    link = folder / "id"
    if not link.is_symlink():
        with suppress(FileExistsError):
            link.symlink_to(uuid.uuid4().hex)
    return os.fspath(link.readlink())


def _list(folder: Path) -> list[tuple[Path, ImageName, float]]:
    """Each image, whole or not, with its age in seconds."""
    images.require_private(folder)
    named = ((path, ImageName.parse(path.name)) for path in folder.iterdir())
    return [(path, name, time.time() - path.lstat().st_mtime) for path, name in named if name]
