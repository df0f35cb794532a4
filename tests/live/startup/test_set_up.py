"""What ./demo and ./test say before they install anything, and the versions that they install."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = re.findall(r"(?m)^[^#\n].*", (ROOT / "constraints.txt").read_text())
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    for text in project["dependencies"] + project["optional-dependencies"]["dev"]:
        wanted = Requirement(text)
        assert canonicalize_name(wanted.name) in pins, f"add {wanted.name} to constraints.txt"
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, text


@pytest.mark.parametrize(
    ("command", "folder", "says"),
    [
        (["./demo", "--kafak"], "src", "usage: ./demo [--kafka]"),
        (["./demo"], "src", "core.symlinks=true"),
        (["./test"], "src/tenure/schemas", "needs Python 3.11 or newer"),
    ],
)
def test_a_start_that_cannot_work_says_why(tmp_path, command, folder, says):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / command[0], tmp_path)
    (tmp_path / folder).mkdir(parents=True)
    env = os.environ | {"PYTHON": str(tmp_path / "no-python")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode != 0 and says in done.stderr
    assert not (tmp_path / ".venv").exists()
