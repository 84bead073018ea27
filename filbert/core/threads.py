"""The threads that all of Filbert shares."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# One thread copies more slowly than memory allows, above all into fresh pages. Each takes at least this much.
COPY_BYTES = 2**21


@functools.cache
def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, math.ceil(quota / period))


@functools.cache
def _thread_pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(max_workers=max(usable_cores() - 1, 3), thread_name_prefix="filbert")


def thread_pool() -> ThreadPoolExecutor:
    return _thread_pool(os.getpid())


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    if (count := min(target.nbytes // COPY_BYTES, usable_cores())) > 1:
        list(thread_pool().map(np.copyto, np.array_split(target, count), np.array_split(source, count)))
    else:
        np.copyto(target, source)
