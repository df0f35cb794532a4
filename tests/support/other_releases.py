"""Wrappers that run the real `tenure` with patches, as another release or with another clock."""

import sys


def altered(*statements):
    """The statements run before the command's imports, so constants that they set hold."""
    launch = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    return [sys.executable, "-c", "\n".join([*statements, launch])]


def speaking(protocol, *statements):
    """A release that speaks this protocol of agents, and serves no other."""
    setting = f"p.PROTOCOL = p.OLDEST_PROTOCOL = {protocol}"
    return altered("import tenure.schemas.formats as p", setting, *statements)


def ahead_by(seconds):
    return altered(
        "import time; real = time.time_ns",
        f"time.time_ns = lambda: real() + {round(seconds * 1e9)}",
        "time.time = lambda: time.time_ns() / 1e9",
    )
