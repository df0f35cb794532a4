"""Keeps short jobs flowing, and one long job running. Each run of each leaves a mark."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tenure.schemas.errors import Unavailable
from tests.support.waiting import PATIENCE_SECONDS, wait_until

PACE_SECONDS = 0.25
MARK = 'echo "run $TENURE_RUN" >> "$0.mark"'
SHORT = f"{MARK}; sleep 0.1"
LONG = f"{MARK}; until [ -e finish ]; do printf . >> ticks; sleep 0.2; done"


class Traffic:
    def __init__(self, rig):
        self.acknowledged = {}  # job ids, by key
        self._rig = rig
        self._stopping = threading.Event()
        self._abandoned = False

    def __enter__(self):
        self._submit("long", LONG)
        wait_until(self.ticks, "the long job to start")
        self._thread = ThreadPoolExecutor(1)
        self._flowing = self._thread.submit(self._flow)
        return self

    def __exit__(self, *error):
        self._abandoned = True
        self._stopping.set()
        self._thread.shutdown()

    def ticks(self):
        ticks = self._rig.shared / "ticks"
        return ticks.exists() and ticks.stat().st_size

    def marks(self):
        return {path.stem: path.read_text() for path in self._rig.shared.glob("*.mark")}

    def await_more(self, measure, count=3):
        """`measure` is `ticks`, `submitted` or `started`."""
        goal = measure() + count
        wait_until(lambda: self._healthy() and measure() >= goal, f"more {measure.__name__}")

    def submitted(self):
        return len(self.acknowledged)

    def started(self):
        return len(list(self._rig.shared.glob("*.mark")))

    def finish(self):
        self._stopping.set()
        self._flowing.result(PATIENCE_SECONDS)
        (self._rig.shared / "finish").touch()
        wait_until(lambda: not self._rig.clients[0].jobs(), "every job to end")
        return self.acknowledged

    def _healthy(self):
        return not self._flowing.done() or self._flowing.result()

    def _flow(self):
        for number in itertools.count():
            if self._stopping.wait(PACE_SECONDS):
                return
            self._submit(f"short-{number}", SHORT)

    def _submit(self, key, script):
        """Try one API after another with the same key, until one answers."""
        for client in itertools.cycle(self._rig.clients):
            with suppress(Unavailable):
                command = ["sh", "-c", script, key]
                self.acknowledged[key] = client.submit(command, key=key, folder=self._rig.shared).id
            if key in self.acknowledged or self._abandoned:
                return
