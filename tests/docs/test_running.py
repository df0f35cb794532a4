"""The blocks marked `tested` run as they are written, on the cluster of the operators' page."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import FILES, PAGES
from tests.support.live import LiveCluster
from tests.support.waiting import PATIENCE_SECONDS, wait_until

# What the manual takes its reader to have.
OWN_FILES = {
    **dict.fromkeys(("train.py", "rollout.py", "reward.py"), ""),
    "train.sh": "#!/bin/sh\nsrun python train.py\n",
    "tools/torchrun": '#!/bin/sh\nexec python "$@"\n',
    "jobs.txt": """\
JobID|User|Account|Submit|Start|End|AllocTRES
1|user3|vision|2026-03-01T09:00:00|2026-03-01T09:00:00|2026-03-01T12:00:00|gres/gpu=8,node=1
2|user4|vision|2026-03-01T10:00:00|2026-03-01T12:00:00|2026-03-01T13:00:00|gres/gpu=4,node=1
""",
}
PYTHON = [code for page in PAGES.values() for code in page.code("python", "tested")]
PRINTED = (r"\d+ succeeded\n", r"(succeeded\n){20}", r"(.*\n)*resume from \d+\.\d+\n", r".*two.*\n")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    strict = {"PYTHONWARNINGS": "error::DeprecationWarning"}
    folder = tmp_path_factory.mktemp("lab")
    with LiveCluster(folder, FILES["cluster.toml"], env=strict, shared_account=False) as live:
        (live.folder / "people.csv").write_text(FILES["people.csv"])
        live.tenure("people", "import", "people.csv")
        live.tenure("run", "--gpus", 8, "--budget", "vision", "--", "true")  # a history to replay
        yield live


@pytest.fixture
def run(cluster, tmp_path):
    """Runs a command in a reader's folder. It must succeed, and no job of it may fail."""
    (tmp_path / "tools").mkdir()
    for name, text in (FILES | OWN_FILES).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}/tools:{Path(sys.executable).parent}:{cluster.env['PATH']}"

    def run(*command):
        earlier = {job.id for job in cluster.client.jobs(all=True)}
        done = subprocess.run(
            command,
            env=cluster.env | {"PATH": path, "HOME": str(tmp_path)},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        wait_until(lambda: not cluster.client.jobs(), "the jobs to end")
        failed = cluster.client.jobs(all=True, states=["failed"])
        assert [job for job in failed if job.id not in earlier] == []
        return done

    return run


@pytest.mark.parametrize("page", [p for p in PAGES.values() if p.code("sh", "tested")], ids=str)
def test_a_pages_commands_run_in_order(run, page):
    done = run("bash", "-euxo", "pipefail", "-c", "".join(page.code("sh", "tested")))
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("code", "printed"),
    list(zip(PYTHON, PRINTED, strict=True)),
    ids=["first", "batch", "decisions", "async"],
)
def test_a_python_example_runs(run, code, printed):
    done = run("python", "-c", code)
    assert re.fullmatch(printed, done.stdout) and not done.stderr, done
