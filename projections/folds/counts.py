"""Counts that forget a key when none of it is left, so that they never grow with history."""

from collections import Counter
from typing import TypeVar

K = TypeVar("K")


def count_down(counts: Counter[K], key: K) -> None:
    if counts[key] > 1:
        counts[key] -= 1
    else:
        counts.pop(key)
