"""Are the files on this machine private and whole, is there room, and does Kafka keep history?"""

import asyncio
import os
import shlex
import shutil
from argparse import Namespace
from pathlib import Path

import psutil

from tenure.schemas.errors import TenureError
from tenure.schemas.units import MIB
from tenure.services.audit.chain import check_links
from tenure.services.cli.commands.doctor.findings import Findings, fault, ok, or_else, warning
from tenure.services.client.home import Home
from tenure.services.runtime import storage

SYSTEM_SETTINGS = Path("/etc/tenure")  # as deploy/systemd has them
NETWORK_DISKS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.")


def check_files(home: Home) -> Findings:
    secrets = [home.token_file, home.backends_file, home.log_file, home.database_file]
    secrets += [*SYSTEM_SETTINGS.glob("*.token"), *SYSTEM_SETTINGS.glob("*.key")]
    exposed = (
        fault("files", f"others may read or change {path}. Run: chmod 600 {shlex.quote(str(path))}")
        for path in secrets
        if _is_exposed(path)
    )
    yield from or_else(exposed, ok("files", "none that holds a secret is open to others"))
    if home.import_file.exists():
        yield fault("files", "an import was cut off. Run the same `tenure audit import` again.")


def check_disk(folder: Path, least_mib: int) -> Findings:
    free = shutil.disk_usage(folder).free // MIB
    if free < least_mib:
        yield fault("disk", f"{folder} has {free:,} MB free, under {least_mib:,}. Make room.")
    elif (kind := _file_system(folder)).startswith(NETWORK_DISKS):
        yield warning("disk", f"{folder} is on {kind}, where locks may fail. Use a local disk.")
    else:
        yield ok("disk", f"{folder} has {free:,} MB free")


def check_kafka(args: Namespace, home: Home) -> Findings:
    """Opening the log tries the login, and refuses any topic that could lose history."""

    async def open_log() -> None:
        async with storage.opened_log(args):
            pass

    try:
        if address := storage.chosen(args, home).kafka:
            asyncio.run(open_log())
            yield ok("kafka", f"the topics at {address} are set to keep history")
    except TenureError as error:
        yield fault("kafka", " ".join(str(error).split()))


def check_journal(args: Namespace, home: Home) -> Findings:
    """Services start from a snapshot, so none would notice a broken step before it."""

    async def count_steps() -> int:
        async with storage.opened_log(args) as log:
            return await check_links(log)

    try:
        if storage.chosen(args, home).kafka or os.access(home.log_file, os.R_OK | os.W_OK):
            yield ok("journal", f"unbroken up to step {asyncio.run(count_steps()):,}")
    except TenureError as error:
        yield fault("journal", " ".join(str(error).split()))


def check_database(args: Namespace, home: Home) -> Findings:
    from tenure.projections.sql.database import SQLITE_DAMAGE_REMEDY  # slow to load
    from tenure.projections.sql.salvage import find_damage

    try:
        if file := storage.sqlite_file(storage.chosen(args, home), home):
            if damage := find_damage(file):
                yield fault("database", f"{file} is damaged: {damage}. {SQLITE_DAMAGE_REMEDY}.")
            else:
                yield ok("database", f"every page of {file} reads")
    except TenureError as error:
        yield warning("database", str(error))


def _is_exposed(path: Path) -> bool:
    """A group may share one, as for a service's account. Everyone may not."""
    try:
        return bool(path.stat().st_mode & 0o006)
    except OSError:
        return False


def _file_system(folder: Path) -> str:
    mounts = (
        m for m in psutil.disk_partitions(True) if folder.resolve().is_relative_to(m.mountpoint)
    )
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest.fstype if nearest else ""
