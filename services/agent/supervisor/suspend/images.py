"""The folder of images, which hosts may share. Any call here may hang, so use a thread.

An image is a folder of plain files, named CLUSTER-JOB.RUN. It holds a job's memory, and whoever can
change it can run any code as the job's account. So CRIU never touches this folder. It works on a
private copy in the run's folder, and the digest is always taken of the very bytes in that copy.
"""

import errno
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tenure.schemas.system.disk import PARTIAL_SUFFIX, has_room_for_output
from tenure.schemas.units import MIB, MiB
from tenure.services.agent.supervisor.linux import write_all
from tenure.services.agent.supervisor.run_folder import sync_folders
from tenure.services.agent.supervisor.scripts import IsCancelled
from tenure.services.agent.supervisor.suspend import links
from tenure.services.agent.supervisor.suspend.errors import SuspendFailed

MANIFEST = "tenure.json"  # It is the one file of an image that is not CRIU's.
CHUNK_BYTES = 4 * MIB
ALTERED = "its image does not match the digest in the journal"
GONE = "its image is gone: it was too old, was restored already, or is in another host's folder"

_NAME = re.compile(r"(\w*)-([0-9]{1,18})\.([0-9]{1,9})(\.partial)?")


class ImageName(NamedTuple):
    cluster: str
    job: int
    run: int

    @classmethod
    def of(cls, cluster: str, job: int, run: int) -> "ImageName":
        return cls(re.sub(r"\W", "", cluster)[:12], job, run)

    @classmethod
    def parse(cls, name: str) -> "ImageName | None":
        parts = _NAME.fullmatch(name)
        return cls(parts[1], int(parts[2]), int(parts[3])) if parts else None

    def __str__(self) -> str:
        return f"{self.cluster}-{self.job}.{self.run}"


class Manifest(NamedTuple):
    """It is stored under these field names."""

    namespace: Sequence[Any]  # what `Namespace.restore` needs
    account: str | None
    links: dict[str, int]

    @classmethod
    def read(cls, image: Path) -> "Manifest":
        return cls(**json.loads(b"".join(_chunks(image / MANIFEST))))

    def write(self, image: Path) -> None:
        (image / MANIFEST).write_text(json.dumps(self._asdict()))


def require_private(folder: Path) -> None:
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(errno.EACCES, "it must belong to root, and have the mode 700")


def size_mib(image: Path) -> MiB:
    return -(-sum(file.lstat().st_size for file in image.iterdir()) // MIB)


def store(private: Path, image: Path, min_free_mib: MiB, is_cancelled: IsCancelled) -> str:
    """Move a finished dump to the folder of images, durably. Returns its digest."""
    require_private(image.parent)
    partial = image.with_name(image.name + PARTIAL_SUFFIX)
    for old in (image, partial):  # A cluster that is restored from a backup reuses job ids.
        delete(old)
    try:
        if private.stat().st_dev == image.parent.stat().st_dev:
            digest = _digest(private, None, min_free_mib, is_cancelled)
            shutil.move(private, partial)
        else:
            digest = _digest(private, partial, min_free_mib, is_cancelled)
        sync_folders(*partial.iterdir(), partial)
        partial.rename(image)
        sync_folders(image.parent)
    finally:
        delete(partial)
    return digest


def fetch(
    image: Path, private: Path, digest: str, most_mib: MiB, min_free_mib: MiB, stop: IsCancelled
) -> None:
    """Make a private copy of an image, and raise unless that copy has the digest."""
    if not (image / MANIFEST).exists():
        raise SuspendFailed(GONE)
    if size_mib(image) > most_mib or _digest(image, private, min_free_mib, stop) != digest:
        raise SuspendFailed(ALTERED)


def claim(image: Path) -> None:
    """Only one caller can remove the manifest, so an image is restored at most once."""
    try:
        (image / MANIFEST).unlink()
    except FileNotFoundError:
        raise SuspendFailed(GONE) from None
    with suppress(FileNotFoundError):  # An agent has deleted the rest already.
        sync_folders(image)
    delete(image)


def delete(image: Path) -> None:
    """Its links go too, unless a restore has claimed it and so needs them."""
    with suppress(OSError, ValueError, TypeError, SuspendFailed):
        manifest = Manifest.read(image)
        links.remove(manifest.links, manifest.account)
    shutil.rmtree(image, ignore_errors=True)


def _digest(source: Path, copy: Path | None, min_free_mib: MiB, is_cancelled: IsCancelled) -> str:
    """The SHA-256 of a list of the files' names and SHA-256s. It makes the `copy` as it reads."""
    from hashlib import sha256  # It loads OpenSSL, which most supervisors never need.

    listing = sha256()
    if copy:
        copy.mkdir(mode=0o700)
    for file in sorted(source.iterdir()):
        content = sha256()
        target = os.open(copy / file.name if copy else os.devnull, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            for chunk in _chunks(file):
                if is_cancelled():
                    raise OSError(errno.ECANCELED, os.strerror(errno.ECANCELED))
                if copy and not has_room_for_output(copy, min_free_mib):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                content.update(chunk)
                write_all(target, chunk)
        finally:
            os.close(target)
        listing.update(os.fsencode(file.name) + b"\0" + content.digest())
    return listing.hexdigest()


def _chunks(file: Path) -> Iterator[bytes]:
    if not stat.S_ISREG(file.lstat().st_mode):
        raise SuspendFailed(ALTERED)
    handle = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while chunk := os.read(handle, CHUNK_BYTES):
            yield chunk
    finally:
        os.close(handle)
