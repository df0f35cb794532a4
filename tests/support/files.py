"""Folders and git repositories for the tests of snapshots and results."""

import subprocess


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def git(folder, *arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
    argv = ["git", "-C", folder, *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def commit_files(folder, files):
    """Makes the folder a repository if it is none, and returns the new commit."""
    git(write_files(folder, files), "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")
