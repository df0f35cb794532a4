"""Real Chromium, driven by Playwright."""

import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import SCRIPTS
from tests.support.waiting import PATIENCE_SECONDS

CHROMIUM = SCRIPTS / "chromium"


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread, so no async test can run inside the block."""
    subprocess.run([CHROMIUM, "--version"], check=True)  # The first time, it may download.
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
