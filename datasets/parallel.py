"""Goes through many examples on threads. Reading and decoding let go of Python's lock."""

import collections
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from slimtrain import console

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """Returns the number that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_THREADS = min(16, cores())


def in_order(
    work: Callable[[T], R],
    items: Sequence[T],
    description: str,
    unit: str = "image",
    threads: int | None = None,
) -> Generator[R, None, None]:
    """Yields each item's result, under a progress bar. Only a few are held at a time."""
    pending: collections.deque[Future[R]] = collections.deque()
    with (
        ThreadPoolExecutor(threads or _THREADS) as pool,
        console.progress_bar(description, len(items), unit) as bar,
    ):
        for number, item in enumerate(items, start=1):
            pending.append(pool.submit(work, item))
            while len(pending) > (4 * _THREADS if number < len(items) else 0):
                yield pending.popleft().result()
                bar.update()
