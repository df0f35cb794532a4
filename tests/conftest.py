import signal
from pathlib import Path

pytest_plugins = [
    f"tests.support.{path.stem}"
    for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite",
        action="store_true",
        help="rewrite the scenarios' expected lines, or the manual's table of job options",
    )


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every command that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
