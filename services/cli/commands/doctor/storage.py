"""Checks that files are private and intact, that disks have room, and that Kafka keeps history."""

import asyncio
import os
import shlex
import shutil
from pathlib import Path

import psutil

from tenure.schemas.config.health import Health
from tenure.schemas.errors import TenureError
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.units import MIB
from tenure.services.audit.chain import check_links
from tenure.services.cli.commands.doctor.findings import (
    DoctorFinding,
    Findings,
    Severity,
    fault,
    ok,
    or_else,
    warning,
)
from tenure.services.runtime.home_files import ROOT_AGENT_FOLDER
from tenure.services.runtime.storage import Storage

SYSTEM_SETTINGS = Path("/etc/tenure")  # where the units in deploy/systemd keep secrets
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.")


def check_storage(storage: Storage, set_up: SetUp | None) -> Findings:
    home, min_free_mib = storage.home, (set_up or Health()).min_free_disk_mib
    if os.access(home.path, os.X_OK) and home.path.is_dir():
        yield from _check_files(storage)
    states = (home.log_file, home.snapshots, home.path / "agents")
    if any(os.access(state, os.F_OK) for state in states):  # A login alone needs no space.
        yield from check_disk(home.path, min_free_mib)
    if ROOT_AGENT_FOLDER.exists():
        yield from check_disk(ROOT_AGENT_FOLDER, min_free_mib)
    kafka = list(_check_kafka(storage))
    yield from kafka
    if all(finding.level is Severity.OK for finding in kafka):
        yield from _check_journal(storage)
    database = list(_check_database(storage))
    yield from database
    if all(finding.level is Severity.OK for finding in database):
        yield from _check_keys(storage)


def _check_files(storage: Storage) -> Findings:
    home = storage.home
    secrets = [home.token_file, home.backends_file, home.log_file, home.database_file]
    secrets += [home.key_file, *filter(None, [storage.key_file])]
    secrets += [*SYSTEM_SETTINGS.glob("*.token"), *SYSTEM_SETTINGS.glob("*.key")]
    exposed = (
        fault("files", f"others may read or change {path}. Run: chmod 600 {shlex.quote(str(path))}")
        for path in secrets
        if _is_exposed(path)
    )
    yield from or_else(exposed, ok("files", "no file with a secret is open to others"))
    if home.import_file.exists():
        yield fault("files", "an import was interrupted. Run the same `tenure audit import` again.")


def check_disk(folder: Path, min_free_mib: int) -> Findings:
    free = shutil.disk_usage(folder).free // MIB
    if free < min_free_mib:
        yield fault("disk", f"{folder} has {free:,} MB free, under {min_free_mib:,}. Make room.")
    elif (kind := _file_system(folder)).startswith(NETWORK_FILE_SYSTEMS):
        yield warning("disk", f"{folder} is on {kind}, where locks may fail. Use a local disk.")
    else:
        yield ok("disk", f"{folder} has {free:,} MB free")


def _check_kafka(storage: Storage) -> Findings:
    """Opening the log tests the login, and refuses any topic that is set to delete history."""

    async def open_log() -> None:
        async with storage.open_log():
            pass

    try:
        if address := storage.backends.kafka:
            asyncio.run(open_log())
            yield ok("kafka", f"the topics at {address} are set to keep history")
    except TenureError as error:
        yield fault("kafka", " ".join(str(error).split()))


def _check_journal(storage: Storage) -> Findings:
    """Services start from a snapshot, so none would notice a broken step before it."""

    async def count_steps() -> int:
        async with storage.open_log() as log:
            return await check_links(log)

    try:
        if storage.backends.kafka or os.access(storage.home.log_file, os.R_OK | os.W_OK):
            yield ok("journal", f"unbroken up to step {asyncio.run(count_steps()):,}")
    except TenureError as error:
        yield fault("journal", " ".join(str(error).split()))


def _check_database(storage: Storage) -> Findings:
    from tenure.projections.sql.database import SQLITE_DAMAGE_REMEDY  # SQLAlchemy is slow to load.
    from tenure.projections.sql.salvage import find_damage

    try:
        if file := storage.sqlite_file():
            if damage := find_damage(file):
                yield fault("database", f"{file} is damaged: {damage}. {SQLITE_DAMAGE_REMEDY}.")
            else:
                yield ok("database", f"every page of {file} is readable")
    except TenureError as error:
        yield warning("database", str(error))


def _check_keys(storage: Storage) -> Findings:
    from tenure.projections.sql.store.encryption import describe_lost, lost_keys

    async def check() -> DoctorFinding:
        async with storage.open_database() as database:
            if lost := await lost_keys(database, storage.keyring()):
                return fault("keys", describe_lost(lost))
        what = "secrets and environments are" if storage.key_file else "secrets are"
        return ok("keys", f"{what} encrypted with the keys in {storage.keyring().files()[-1]}")

    try:
        has_database = storage.sqlite_file() or "://" in storage.database_location
        if has_database and storage.keyring().files():
            yield asyncio.run(check())
    except TenureError as error:
        yield fault("keys", str(error))


def _is_exposed(path: Path) -> bool:
    """Access for the file's group is allowed, since a service's account may need it."""
    try:
        return bool(path.stat().st_mode & 0o006)
    except OSError:
        return False


def _file_system(folder: Path) -> str:
    folder = folder.resolve()
    mounts = (m for m in psutil.disk_partitions(True) if folder.is_relative_to(m.mountpoint))
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest.fstype if nearest else ""
