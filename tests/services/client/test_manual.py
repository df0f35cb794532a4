"""The examples in the Python client's manual run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE_SECONDS

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())
PRINTED = (r"\d+ succeeded\n", r"(succeeded\n){20}", r"(.*\n)*resume from \d+\.\d+\n", r".*two.*\n")


@pytest.mark.parametrize(
    ("code", "printed"),
    list(zip(EXAMPLES, PRINTED, strict=True)),
    ids=["first", "batch", "decisions", "async"],
)
def test_an_example_runs(two_hosts, tmp_path, code, printed):
    (tmp_path / "train.py").touch()
    env = two_hosts.env | {"PATH": f"{Path(sys.executable).parent}:{two_hosts.env['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert re.fullmatch(printed, done.stdout) and not done.stderr, done
