"""Reads how a host's GPUs are connected: as groups, or as the closeness of every pair."""

from itertools import combinations, permutations
from typing import Any

from tenure.schemas.cluster_file import values
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import NVLINK, Links

# What sharing a group adds to a pair's closeness. One PCIe switch on one node makes 4.
CLOSENESS = {"nvlink": NVLINK, "pcie": 3, "numa": 1}


def read_links(given: object, gpus: int, where: str) -> Links:
    what = f"links {where}"
    rows = _summed(given, gpus, what) if isinstance(given, dict) else _matrix(given, gpus, what)
    pairs = {rows[a][b] for a, b in combinations(range(gpus), 2)}
    return tuple(map(tuple, rows)) if len(pairs) > 1 else ()


def _summed(table: values.Table, gpus: int, what: str) -> list[list[int]]:
    values.check_keys(table, CLOSENESS, f"of {what}")
    rows = [[0] * gpus for _ in range(gpus)]
    for kind, given in table.items():
        for group in _groups(given, gpus, f"{kind} of {what}"):
            for a, b in permutations(group, 2):
                rows[a][b] += CLOSENESS[kind]
    return rows


def _groups(given: object, gpus: int, what: str) -> list[set[int]]:
    """A number deals the GPUs, in order, into groups of that size."""
    if not gpus:
        raise BadInput(f"{what} connects GPUs, and there are none. Remove it.")
    if not isinstance(given, list):
        size = values.whole(given, 1, gpus, what)
        return [set(range(first, min(gpus, first + size))) for first in range(0, gpus, size)]
    groups = (values.listed(group, f"a group in {what}") for group in given)
    return [{values.whole(gpu, 0, gpus - 1, f"a GPU in {what}") for gpu in each} for each in groups]


def _matrix(given: object, gpus: int, what: str) -> list[list[int]]:
    rows: list[Any] = given if isinstance(given, list) else [given]
    if len(rows) != gpus or any(not isinstance(row, list) or len(row) != gpus for row in rows):
        raise BadInput(
            f"{what} is not {gpus} rows of {gpus} numbers. Give those, or groups of GPUs, "
            "as in links = { nvlink = [[0, 1], [2, 3]], numa = 4 }."
        )
    most = values.LARGEST_SETTING
    matrix = [[values.whole(each, 0, most, f"one of {what}") for each in row] for row in rows]
    for a, b in combinations(range(gpus), 2):
        if matrix[a][b] != matrix[b][a]:
            raise BadInput(f"{what} has two numbers for GPUs {a} and {b}. Make them equal.")
    return matrix
