"""Finds the folders of a snapshot that `pip install -e` has put on Python's path.

A job would import from those folders themselves, and so see later edits. A host therefore puts
their copies in the job's PYTHONPATH, which Python searches first.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit


def editable_folders(root: Path, programs: Iterable[str]) -> tuple[bytes, ...]:
    """Their paths below the root, for the Pythons that these programs, or a shell, would use."""
    found = filter(None, map(shutil.which, ("python3", *programs)))
    prefixes = {Path(each).parent.parent for each in found} | {
        root / ".venv",
        Path.home() / ".local",
    }
    folders = {
        path.resolve()
        for prefix in prefixes
        for site in prefix.glob("lib/python3*/site-packages")
        for path in _named_in(site)
        if path.is_absolute() and not path.is_relative_to(site)
    }
    inner = sorted(path.relative_to(root) for path in folders if path.is_relative_to(root))
    return tuple(os.fsencode("/".join(path.parts)) for path in inner)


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
