"""Suits Python's collector and C's allocator to a service that holds a large cluster for long."""

import ctypes
import gc

# The default of 700 has the whole cluster searched every few thousand submissions.
OBJECTS_BETWEEN_COLLECTIONS = 10_000
# Left alone, glibc raises both to the size of a snapshot or a listing, and then never returns one.
OWN_MAPPING_BYTES = 1024 * 1024
KEPT_FREE_BYTES = 2 * OWN_MAPPING_BYTES
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_memory() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, OWN_MAPPING_BYTES)
        mallopt(_M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
