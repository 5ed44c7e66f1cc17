"""Settings of the interpreter and the allocator that suit a worker. They apply to the whole process."""

import ctypes
import gc
import platform
import sys

SWITCH_S = 0.001
"""Faust fetches in a thread, which would otherwise wait 5 ms for its turn."""
OWN_MAPPING_BYTES = 4 * 2**20
"""A buffer this large, such as a snapshot, goes back to the system when it is freed. For smaller ones that is slow."""
SPARE_HEAP_BYTES = 16 * 2**20
"""Freed memory that is kept for the next batch."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def tune() -> None:
    """Call it after the imports, and before any thread starts."""
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()  # A full collection would otherwise walk every module, while requests wait.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # What a recovery's thread frees in an arena of its own, no batch could use.
        mallopt(_M_MMAP_THRESHOLD, OWN_MAPPING_BYTES)
        mallopt(_M_TRIM_THRESHOLD, SPARE_HEAP_BYTES)
