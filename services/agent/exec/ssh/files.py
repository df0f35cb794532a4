"""SFTP, with the paths that the run's own processes see. A relative one starts at its folder."""

import os
from pathlib import PurePosixPath
from typing import IO, cast

import asyncssh

from tenure.services.agent.supervisor.containers import Mount, mounts_of
from tenure.services.agent.supervisor.run_folder import RunRequest


class RunFiles(asyncssh.SFTPServer):
    """The server is outside a run's container, so of that it serves only the folder and mounts."""

    def __init__(self, run: RunRequest, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._folder = run.folder
        self._mounts = mounts_of(run.container, run.folder) if run.container else None

    def map_path(self, path: bytes) -> bytes:
        if self._mounts is None:
            return os.path.join(os.fsencode(self._folder), path)  # noqa: PTH118
        inside, mount = self._find(path)
        return bytes(mount.source / inside.relative_to(mount.target))

    def realpath(self, path: bytes) -> bytes:
        if self._mounts is None:
            return os.path.realpath(self.map_path(path))
        return bytes(self._find(path)[0])

    def open(self, path: bytes, pflags: int, attrs: asyncssh.SFTPAttrs) -> object:
        is_read = pflags == asyncssh.FXF_READ
        return super().open(path if is_read else self._writable(path), pflags, attrs)

    def setstat(self, path: bytes, attrs: asyncssh.SFTPAttrs) -> None:
        super().setstat(self._writable(path), attrs)

    def lsetstat(self, path: bytes, attrs: asyncssh.SFTPAttrs) -> None:
        super().lsetstat(self._writable(path), attrs)

    def remove(self, path: bytes) -> None:
        super().remove(self._writable(path))

    def mkdir(self, path: bytes, attrs: asyncssh.SFTPAttrs) -> None:
        super().mkdir(self._writable(path), attrs)

    def rmdir(self, path: bytes) -> None:
        super().rmdir(self._writable(path))

    def rename(self, oldpath: bytes, newpath: bytes) -> None:
        super().rename(self._writable(oldpath), self._writable(newpath))

    def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        super().posix_rename(self._writable(oldpath), self._writable(newpath))

    def link(self, oldpath: bytes, newpath: bytes) -> None:
        super().link(self._writable(oldpath), self._writable(newpath))

    def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        super().symlink(oldpath, self._writable(newpath))

    def write(self, file_obj: object, offset: int, data: bytes) -> int:
        """The library takes a short write for a whole one, and would hide that a disk is full."""
        file, written = cast(IO[bytes], file_obj), 0
        file.seek(offset)
        while written < len(data):
            written += file.write(data[written:])
        return written

    def exit(self) -> None:
        """Without an exit code, scp reports a failure."""
        self.channel.exit(0)

    def _writable(self, path: bytes) -> bytes:
        if self._mounts and self._find(path)[1].read_only:
            raise asyncssh.SFTPPermissionDenied("it is mounted read-only")
        return path

    def _find(self, path: bytes) -> tuple[PurePosixPath, Mount]:
        """The absolute path inside the container, and the innermost mount that holds it."""
        inside = PurePosixPath(os.path.normpath(PurePosixPath(self._folder, os.fsdecode(path))))
        mounts = [mount for mount in self._mounts or () if inside.is_relative_to(mount.target)]
        if not mounts:
            raise asyncssh.SFTPPermissionDenied("it is outside the job's folder and mounts")
        return inside, max(mounts, key=lambda mount: len(mount.target))
