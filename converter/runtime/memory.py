"""Lets repeated runs reuse each other's memory."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

is_kept = False


def keep_freed_memory() -> bool:
    """Has the C library keep freed memory for reuse, in the whole process and for good. False if it is not glibc.

    XLA allocates its working memory anew in each run, and glibc returns large blocks to the system at once, so each
    run pays to have every page mapped again. Call this before compiling, and before starting threads.
    """
    global is_kept
    if platform.libc_ver()[0] == "glibc":
        # Only the first arena can grow without limit.
        settings = {_M_ARENA_MAX: 1, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
        is_kept = all(ctypes.CDLL(None).mallopt(*setting) for setting in settings.items())
    return is_kept
