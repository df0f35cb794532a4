"""Packages that are unpacked into a folder must find each other's files, and the system's."""

import subprocess

from tests.support.servers import SCRIPTS


def test_a_link_leads_to_the_unpacked_file_or_else_to_the_systems(tmp_path):
    system, prefix = tmp_path.resolve() / "system", tmp_path.resolve() / "prefix"
    unpacked = prefix / system.relative_to("/")
    for folder, name in ((system, "installed"), (unpacked, "fetched")):
        folder.mkdir(parents=True)
        (folder / name).write_text(name)
    for name in ("installed", "fetched"):
        (unpacked / f"{name}-relative").symlink_to(name)
        (unpacked / f"{name}-absolute").symlink_to(system / name)

    mend = 'source "$0"; mend_links "$1"'
    subprocess.run(["bash", "-euc", mend, SCRIPTS / "fetch.sh", prefix], check=True)

    for name in ("installed", "fetched"):
        assert [link.read_text() for link in unpacked.glob(f"{name}-*")] == [name, name]
