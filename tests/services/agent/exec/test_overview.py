"""The two drawings of `tenure exec`'s path name files that exist."""

import re
from pathlib import Path

import pytest

from tenure.services.agent import exec as exec_package

ROOT = Path(__file__).parents[4]
MANUAL = (ROOT / "docs/architecture.md").read_text().split("### Entering a run")[1].split("###")[0]


@pytest.mark.parametrize("text", [exec_package.__doc__, MANUAL], ids=["docstring", "manual"])
def test_each_hop_names_its_file(text):
    paths = re.findall(r"(?:\w+/)+\w+\.py", text)
    missing = [p for p in paths if not ((ROOT / p).exists() or (ROOT / "services" / p).exists())]
    assert paths and not missing
