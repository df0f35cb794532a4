"""Keeps a snapshot's job from importing its package from the folder, after `pip install -e`.

Such an install puts the folder itself on Python's path. So the same folders are added to the job's
PYTHONPATH, which comes first, and whose folders a host replaces by their copies.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from tenure.schemas.http.job_options import Submission
from tenure.schemas.system.git import repository_of


def with_editable_installs(submission: Submission) -> Submission:
    given = dict(each.partition("=")[::2] for each in submission.env)
    variables, folder = (submission.environment or {}) | given, submission.folder
    commands = (submission.command, *(role.command for role in (submission.roles or {}).values()))
    programs = {"python3", *(argv[0] for argv in commands if argv)}
    named = (str(Path(folder, each)) if "/" in each else each for each in programs)
    found = filter(None, (shutil.which(each, path=variables.get("PATH", "")) for each in named))
    prefixes = {Path(each).parent.parent for each in found} | {Path.home() / ".local"}
    top = repository_of(folder) or Path(folder)
    prefixes |= {top / ".venv"} if "uv" in programs else set()
    paths = {path for prefix in prefixes for path in _editable_folders(prefix, top)}
    if not paths or submission.image:
        return submission
    own = filter(None, [variables.get("PYTHONPATH")])
    return replace(
        submission, env=(*submission.env, f"PYTHONPATH={':'.join([*own, *sorted(paths)])}")
    )


def _editable_folders(prefix: Path, top: Path) -> list[str]:
    """Those under `top` that the Python in `prefix` imports from, other than its own."""
    folders = (
        path for site in prefix.glob("lib/python3*/site-packages") for path in _named_in(site)
    )
    under = (path for path in folders if path.is_relative_to(top) and path.is_dir())
    return [str(path) for path in under if prefix == top or not path.is_relative_to(prefix)]


def _named_in(site: Path) -> Iterator[Path]:
    for file in site.glob("*.pth"):
        with suppress(OSError):
            yield from map(Path, os.fsdecode(file.read_bytes()).splitlines())
    # For a package at its project's top, setuptools installs a finder and names no folder.
    for finder in site.glob("__editable___*_finder.py"):
        name = finder.stem.removeprefix("__editable___").removesuffix("_finder")
        for file in site.glob(f"{name.replace('_', '?')}.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError):
                yield Path(unquote(urlsplit(json.loads(file.read_bytes())["url"]).path))
