"""Keeps a terminal attached to a shell: through waits, outages, and moves to other hosts."""

import os
import time

from tenure.schemas.api import JobView
from tenure.schemas.entering import PLAIN_TERMINAL
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.jobs import JobState
from tenure.services.cli.interactive.console import Console, terminal_size
from tenure.services.cli.phrases import status_line
from tenure.services.cli.terminal import note
from tenure.services.client.entered import Cut
from tenure.services.client.entering import EnteringClient

DETACH_KEY = b"\x1c"  # Ctrl-\
FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.05, 1.0
REASON_SECONDS = 10  # A reason holds times and places, which change by the second.


class Follower:
    def __init__(self, client: EnteringClient, job: int) -> None:
        self.seen: tuple[int, int] | None = None  # the run, and the offset in its output
        self._client = client
        self._job = job
        self._closed_run = 0
        self._pause = FIRST_LOOK_SECONDS
        self._said, self._said_at = "", -float("inf")

    def follow(self) -> JobView | None:
        """The job once it has ended, or None if the person detaches."""
        while True:
            try:
                job = self._client.job(self._job)
                if job.ended is not None:
                    return job
                if job.state is JobState.QUEUED:
                    self._say(status_line(job))
                elif job.run > self._closed_run and self._attend():
                    return None
            except Unavailable:
                self._say("the shell is out of reach. Still trying; Ctrl-C leaves it running.")
            time.sleep(self._pause)
            self._pause = min(1.5 * self._pause, LONGEST_LOOK_SECONDS)

    def _attend(self) -> bool:
        """Whether the person detached."""
        try:
            entered = self._client.attach(self._job, terminal_size(), self.seen)
        except BadInput as refusal:  # The run has just ended, as the next look will show.
            if self._pause == LONGEST_LOOK_SECONDS:
                self._say(str(refusal))
            return False
        self._pause, self._said, self._said_at = FIRST_LOOK_SECONDS, "", -float("inf")
        console = Console(entered, raw=True, detach_key=DETACH_KEY)
        try:
            console.run()
            self._closed_run = entered.run
        except Cut:
            os.write(1, b"\r\n")
        self.seen = entered.run, entered.opened["offset"] + console.shown
        if console.has_detached or self._closed_run == entered.run:
            os.write(1, PLAIN_TERMINAL)
        return console.has_detached

    def _say(self, text: str) -> None:
        if text != self._said and time.monotonic() > self._said_at + REASON_SECONDS:
            self._said, self._said_at = text, time.monotonic()
            note(text)
