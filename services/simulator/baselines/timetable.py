"""A baseline's clock: calls to make at later times."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heappop, heappush
from itertools import count
from typing import Any

from tenure.schemas.units import Millis


class Turn(IntEnum):
    """The order within one instant. A job may still start at the last instant of its patience."""

    EXIT = 0
    FAULT = 1
    RETURN = 2
    EXPOSURE = 3
    SUBMISSION = 4
    DECISION = 5
    WITHDRAWAL = 6


class Timetable:
    def __init__(self) -> None:
        self._heap: list[tuple[Millis, Turn, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serials = count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, time: Millis, turn: Turn, call: Callable[..., None], *arguments: object) -> None:
        heappush(self._heap, (time, turn, next(self._serials), call, arguments))

    def pop(self) -> tuple[Millis, Callable[..., None], tuple[Any, ...]]:
        time, _, _, call, arguments = heappop(self._heap)
        return time, call, arguments
