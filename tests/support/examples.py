"""Runs the programs in examples/ as a user would."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import PATIENCE_SECONDS

EXAMPLES = Path(__file__).parents[2] / "examples"


def launch(*arguments, env, cwd):
    return run_example("launcher.py", *arguments, env=env, cwd=cwd)


def run_example(name, *arguments, env, cwd=None):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(
        command, env=env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


@contextmanager
def subscribe(*arguments, env):
    """Gives the lines that it prints."""
    command = [sys.executable, EXAMPLES / "subscriber.py", *arguments]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as subscriber:
        try:
            yield subscriber.stdout
        finally:
            subscriber.kill()
