"""Runs a command of a live cluster in a real terminal, and types at it."""

import os
import re
import subprocess
import termios
import threading
from contextlib import suppress

from tenure.services.agent.exec.terminals import take_terminal
from tests.support.live import TENURE
from tests.support.waiting import PATIENCE_SECONDS, wait_until

DETACH = "\x1c"


class Terminal:
    def __init__(self, cluster, *arguments, env=None, program=TENURE):
        self._master, slave = os.openpty()
        self.resize(30, 100)
        self.process = subprocess.Popen(
            [*cluster.wrapper, program, *map(str, arguments)],
            env=cluster.env | {"HOME": str(cluster.folder), "TERM": "xterm"} | (env or {}),
            cwd=cluster.folder,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=take_terminal,
        )
        os.close(slave)
        self._shown, self._read = b"", 0
        self._reader = threading.Thread(target=self._watch, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.end()
        os.close(self._master)
        print(self.shown)  # pytest shows it if the test failed

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._master)[3] & termios.ICANON

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern):
        """The first match after the last one."""

        def match():
            ended = not self._reader.is_alive()
            found = re.compile(pattern, re.S).search(self.shown, self._read)
            assert found or not ended, f"it ended without showing {pattern!r}"
            return found

        found = wait_until(match, f"the terminal to show {pattern!r}")
        self._read = found.end()
        return found

    def ask(self, line):
        """What a line of shell prints. printf builds the markers, so the echo lacks them."""
        self.type(f'printf "<%s>%s<%s>\\n" said "$({line})" done\r')
        return self.expect("<said>(.*?)<done>")[1].replace("\r", "")

    def end(self):
        code = self.process.wait(PATIENCE_SECONDS)
        self._reader.join(PATIENCE_SECONDS)
        assert "Traceback" not in self.shown, self.shown
        return code

    def _watch(self):
        with suppress(OSError):
            while data := os.read(self._master, 65536):
                self._shown += data
