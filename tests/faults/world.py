"""What all parts of one simulation share: the clock, the random source, and the outcome."""

import random
import traceback
from collections import Counter

from tests.faults.loop import VirtualLoop


class World:
    def __init__(self, seed, trace=None):
        self.loop = VirtualLoop()
        self.rng = random.Random(seed)
        self.trace = trace
        self.counts = Counter()
        self.failure = None
        self.over = False
        self.markers = {}  # in the folder that all hosts share: a run's number, by job and host
        self.noise = 0.0  # the chance that a message goes wrong

    @property
    def now(self):
        return self.loop.now

    def chance(self, probability):
        return self.rng.random() < probability

    def log_uniform(self, shortest, longest):
        """A random duration in which each order of magnitude is equally likely."""
        return shortest * (longest / shortest) ** self.rng.random()

    def note(self, kind, detail=""):
        if not self.over:
            self.counts[kind] += 1
            self.log(f"{kind}: {detail}")

    def log(self, line):
        if self.trace and not self.over:
            self.trace(f"{self.now:8.3f}  {line}")

    def require(self, condition, fault):
        """Fails the simulation. It does not raise, since the code under test might catch that."""
        if not condition and not self.over:
            self.failure = f"at {self.now:.3f} s, {fault}"
            self.end()

    def end(self):
        self.over = True
        self.loop.stop()

    def fail_with(self, who, error):
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self.log("".join(traceback.format_exception(error)))
        self.require(False, f"{who} raised {error!r}")


class Node:
    """A program on a machine of its own, which is started again whenever it dies."""

    def __init__(self, world, name, program):
        self.world = world
        self.name = name
        self.incarnation = None
        self.wall_error = 0
        self.cut_until = 0.0  # Nothing gets in or out.
        self.stalled_until = 0.0  # Its own calls work, but the topics that it follows stall.
        self._program = program
        self._down_until = 0.0

    def wall(self):
        return int(self.world.now * 1000) + self.wall_error

    def start(self):
        if self.incarnation is None and self.world.now >= self._down_until:
            self.incarnation = self.world.loop.new_incarnation()
            self.spawn(self._live())

    def spawn(self, work):
        return self.world.loop.create_task(work, context=self.incarnation.context.copy())

    def kill(self, seconds):
        if self.incarnation is not None:
            self.incarnation.paused, self.incarnation = True, None
        self._down_until = max(self._down_until, self.world.now + seconds)
        self.world.loop.after(seconds, self.start)

    def freeze(self, seconds):
        if self.incarnation is not None and not self.incarnation.paused:
            self.incarnation.paused = True
            self.world.loop.after(seconds, self._thaw, self.incarnation)

    def _thaw(self, incarnation):
        if incarnation is self.incarnation:
            self.world.loop.resume(incarnation)

    async def _live(self):
        try:
            await self._program(self)
        except Exception as error:
            self.world.fail_with(self.name, error)
