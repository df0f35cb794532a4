"""Counts that forget a key when none of it is left, so that they never grow with history."""

from typing import TypeVar

K = TypeVar("K")


def count_up(counts: dict[K, int], key: K) -> None:
    counts[key] = counts.get(key, 0) + 1


def count_down(counts: dict[K, int], key: K) -> None:
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]
