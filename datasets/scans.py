"""Scans many files on threads, and caches the result, or a copy of a file, until one changes."""

import collections
import io
import json
import os
import zipfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from slimtrain import console
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.storage import archives, files, locks

T = TypeVar("T")


def cached(kind: str, key: object, scan: Callable[[], np.ndarray]) -> np.ndarray:
    path = f"{files.cache_path(kind, key)}.npz"
    rows = _load(path)
    if rows is None:
        rows = scan()
        _store(path, rows, kind)
    return rows


def if_remote(kind: str, path: str, look: Callable[[], T], key: object = None) -> T:
    """Caches a look into a file only in an object store, where the least read fetches a block.

    What `look` returns must suit JSON.
    """
    if files.is_local(path):
        return look()
    text = cached(kind, (files.version(path), key), lambda: np.array(json.dumps(look()).encode()))
    return json.loads(text.item())


def copy_of(path: str, write: Callable[[str], None], key: object = None) -> str:
    """Returns a copy of a file that can be read only from its start, in a form that can be entered.

    `write(target)` makes it, once. Without it, training could not shuffle such a file.
    """
    target = files.cache_path("copies", (files.version(path), key))
    if not os.path.exists(target):
        with locks.scratch_for(target) as scratch, files.writing(target):
            if not os.path.exists(target):  # Else another process made it meanwhile.
                log.info("Unpacking %s to %s", path, target)
                write(unfinished := os.path.join(scratch, "copy"))
                os.replace(unfinished, target)
    return target


def check_room(path: str, size: int) -> None:
    """Refuses to go on with the copy of a file if so many more bytes do not fit."""
    archives.check_room(path, size, files.cache_directory())


def _load(path: str) -> np.ndarray | None:
    """Returns None for a cache that is absent or damaged, which the archive's checksum shows."""
    try:
        with np.load(io.BytesIO(files.read_bytes(path))) as archive:
            return archive["rows"]
    except (ValueError, KeyError, EOFError, OSError, RuntimeError, zipfile.BadZipFile):
        return None


def _store(path: str, rows: np.ndarray, kind: str) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, rows=rows)
    try:
        files.make_directory(os.path.dirname(path))
        files.write(path, buffer.getvalue())
    except UserError:
        log.info(
            "%s cannot be written, so the next run goes through the %s again. "
            "SLIMTRAIN_CACHE names another folder.",
            files.cache_directory(),
            kind,
        )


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
