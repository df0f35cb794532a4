"""A release's source, kept beside its home, and a virtual environment that upgrades it in place."""

import shutil
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import tenure

PACKAGE = Path(tenure.__file__).parent
SOURCE = "source.tar.xz"
LEFT_OUT = {"__pycache__", "deploy", "simulator", "importer"}  # No running job needs them.


def write_source(release, package=PACKAGE):
    def kept(member):
        if Path(member.name).name not in LEFT_OUT:
            member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
            return member
        return None

    with tarfile.open(release / SOURCE, "w:xz", dereference=True) as archive:
        archive.add(package, "tenure", filter=kept)


class Installation:
    """It has its own copy of Tenure, and takes the dependencies from the tests' environment."""

    def __init__(self, folder, release):
        venv.create(folder, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (site / "dependencies.pth").write_text(
            "".join(f"{path}\n" for path in sys.path if path.endswith("-packages"))
        )
        with tarfile.open(release / SOURCE) as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall(site)
        self._package = site / "tenure"
        run = "import runpy, sys; del sys.argv[0]; runpy.run_module('tenure', run_name='__main__')"
        self.wrapper = [str(folder / "bin/python"), "-I", "-c", run]

    def upgrade(self):
        """Like pip, it deletes the old files, and puts this checkout's at the same path."""
        shutil.rmtree(self._package)
        self._package.symlink_to(PACKAGE)
