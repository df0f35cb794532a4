"""Limits runs with cgroup v2: finds a parent cgroup, and makes one under it for each run.

Every call here blocks.
"""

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
LEAST_QUOTA_MICROSECONDS = 1000  # The kernel refuses less.

logger = logging.getLogger(__name__)


class Cgroups(NamedTuple):
    """The parent of the runs' cgroups, and what can be limited under it."""

    folder: Path
    controllers: frozenset[str]
    filters_devices: bool

    def restore(self) -> None:
        """Starts the scope again if systemd has removed it, after its last process was killed."""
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
            # Kill the whole run: a trainer that had lost one worker would hang, holding its GPUs.
            (cgroup / "memory.oom.group").write_text("1")
            if (swap := cgroup / "memory.swap.max").exists():
                swap.write_text("0")
        if denied:
            device_filter.deny(cgroup, denied)


def remove_cgroup(cgroup: str) -> None:
    """Also removes any cgroups that a container runtime has made under it."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def find_cgroups(tree: Path = TREE) -> Cgroups | None:
    """Returns None if the agent cannot limit memory, as without root or under cgroup v1."""
    has_memory = "memory" in read_text(tree / "cgroup.controllers").split()
    if not has_memory or not os.access(tree, os.W_OK):
        return None
    try:
        if is_booted():
            return _prepare(delegated_cgroup(tree))
        # Under the agent's own cgroup, runs would keep a service manager from restarting it.
        return _prepare(tree / "tenure") if "memory" in _enable_controllers(tree) else None
    except OSError as error:
        logger.warning("no cgroup limits runs: %s. Name a delegated one with --cgroup.", error)
        return None


def open_cgroups(folder: Path) -> Cgroups:
    """Uses the cgroup that `--cgroup` names, or says why it cannot."""
    remedy = "Give an empty cgroup that is delegated to this account, or leave --cgroup out."
    if not any((each / "cgroup.controllers").exists() for each in (folder, folder.parent)):
        raise BadInput(f"{folder} is in no tree of cgroup v2. {remedy}")
    try:
        cgroups = _prepare(folder.absolute())
    except OSError as error:
        raise BadInput(f"cannot use the cgroup {folder}: {error.strerror}. {remedy}") from error
    if not cgroups.controllers and not cgroups.filters_devices:
        raise BadInput(f"this account can set no limit in the cgroup {folder}. {remedy}")
    return cgroups


def _prepare(folder: Path) -> Cgroups:
    """Enables its controllers, and tries out a device filter under it."""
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
    """Enables controllers for the cgroups under this one, and returns those that are then on."""
    control = folder / "cgroup.subtree_control"
    available = set(read_text(folder / "cgroup.controllers").split()).intersection(CONTROLLERS)
    if "memory" in available:
        # Only memory is refused in a cgroup that has processes, so it goes first.
        for controller in sorted(available.difference(read_text(control).split()), reverse=True):
            control.write_text(f"+{controller}")
    return frozenset(available.intersection(read_text(control).split()))
