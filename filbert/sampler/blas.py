"""Keeping NumPy's linear algebra on one thread.

Its threads would spin beside the sampler's, and their number would change the last bits of a metric, and so the draws.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

# The limit is the whole process's, so two runs must not set and restore it across each other.
_lock = threading.RLock()
_controller = functools.cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    with _lock, _controller().limit(limits=1, user_api="blas"):
        yield
