"""The cgroup under which the agent makes one for each run. Every call here blocks."""

import logging
import os
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.units import MIB, WHOLE, MiB, Parts
from tenure.services.agent.linux import device_filter
from tenure.services.agent.linux.device_filter import DeviceNumber
from tenure.services.agent.linux.kernel_files import read_text
from tenure.services.agent.linux.systemd import UNIT, delegated_cgroup, is_booted

TREE = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "cpuset", "memory")
PERIOD_MICROSECONDS = 100_000
LEAST_QUOTA_MICROSECONDS = 1000  # The kernel takes no less.

logger = logging.getLogger(__name__)


class Cgroups(NamedTuple):
    folder: Path
    controllers: frozenset[str]
    filters_devices: bool

    def restore(self) -> None:
        """systemd removes the scope if its last process is killed."""
        if self.folder.name == UNIT and not self.folder.exists():
            find_cgroups()

    def create(
        self,
        cgroup: Path,
        millicpus: Parts,
        cores: Sequence[int],
        memory_mib: MiB,
        denied: Collection[DeviceNumber],
    ) -> None:
        cgroup.mkdir(exist_ok=True)
        if millicpus and "cpu" in self.controllers:
            quota = max(millicpus * PERIOD_MICROSECONDS // WHOLE, LEAST_QUOTA_MICROSECONDS)
            (cgroup / "cpu.max").write_text(f"{quota} {PERIOD_MICROSECONDS}")
        if cores and "cpuset" in self.controllers:
            (cgroup / "cpuset.cpus").write_text(",".join(map(str, cores)))
        if memory_mib and "memory" in self.controllers:
            (cgroup / "memory.max").write_text(str(memory_mib * MIB))
            # All of it: a trainer that has lost one worker would hang on its GPUs.
            (cgroup / "memory.oom.group").write_text("1")
            if (swap := cgroup / "memory.swap.max").exists():
                swap.write_text("0")
        if denied:
            device_filter.deny(cgroup, denied)


def remove_cgroup(cgroup: Path) -> None:
    """With those that a container's runtime has made below it."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def find_cgroups(tree: Path = TREE) -> Cgroups | None:
    """None if the agent may not limit memory, as without root or under cgroup v1."""
    if "memory" not in read_text(tree / "cgroup.controllers").split() or not os.access(
        tree, os.W_OK
    ):
        return None
    try:
        if is_booted():
            return _take(delegated_cgroup(tree))
        # Not below the agent's own, where a service manager could not restart it while jobs run.
        return _take(tree / "tenure") if "memory" in _enable_controllers(tree) else None
    except OSError as error:
        logger.warning("no cgroup limits runs: %s. Name a delegated one with --cgroup.", error)
        return None


def open_cgroups(folder: Path) -> Cgroups:
    remedy = "Give an empty cgroup that is delegated to this account, or leave --cgroup out."
    if not any((each / "cgroup.controllers").exists() for each in (folder, folder.parent)):
        raise BadInput(f"{folder} is in no tree of cgroup v2. {remedy}")
    try:
        cgroups = _take(folder.absolute())
    except OSError as error:
        raise BadInput(f"cannot use the cgroup {folder}: {error.strerror}. {remedy}") from error
    if not cgroups.controllers and not cgroups.filters_devices:
        raise BadInput(f"the cgroup {folder} lets this account limit nothing. {remedy}")
    return cgroups


def _take(folder: Path) -> Cgroups:
    folder.mkdir(exist_ok=True)
    controllers = _enable_controllers(folder)
    trial = folder / f"trial-{uuid.uuid4().hex}"
    trial.mkdir()
    try:
        device_filter.deny(trial, ())
    except OSError:
        return Cgroups(folder, controllers, filters_devices=False)
    finally:
        trial.rmdir()
    return Cgroups(folder, controllers, filters_devices=True)


def _enable_controllers(folder: Path) -> frozenset[str]:
    """For the cgroups below this one. Gives those that are then enabled."""
    switch = folder / "cgroup.subtree_control"
    offered = set(read_text(folder / "cgroup.controllers").split()).intersection(CONTROLLERS)
    if "memory" in offered:  # Only this one refuses a cgroup that has processes, so it goes first.
        for controller in sorted(offered.difference(read_text(switch).split()), reverse=True):
            switch.write_text(f"+{controller}")
    return frozenset(offered.intersection(read_text(switch).split()))
