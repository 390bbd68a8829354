"""The pages of a TIFF stack, such as the slices of a volume. Each is an example of its own."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, ImageSequence

from slimtrain.datasets import scans
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.store import SeekableFile, UnreadableError

# These bits of a directory's type mark a reduced copy or a mask of another, and so no page.
_OVERVIEW_OR_MASK = 0b101


def count(paths: Sequence[str], stats: Callable[[Sequence[str]], np.ndarray]) -> np.ndarray:
    """Returns the pages in each file. `stats` tells whether some have changed since last time."""

    def pages_in(path: str) -> int:
        with contextlib.suppress(UnreadableError), _pages(path) as pages:
            return max(sum(1 for _ in pages), 1)
        return 1

    counts = np.ones(len(paths), int)
    if places := [n for n, path in enumerate(paths) if path.lower().endswith((".tif", ".tiff"))]:
        tiffs = [paths[n] for n in places]
        counts[places] = scans.cached(
            "pages",
            (tiffs, stats(tiffs).tobytes()),
            lambda: np.array(list(scans.in_order(pages_in, tiffs, "Counting pages", "file"))),
        )
    return counts


def is_stack(data: bytes) -> bool:
    """Whether a file's bytes hold several pages."""
    if data.startswith((b"II", b"MM")):
        with contextlib.suppress(UnreadableError), decoding.opened(data) as stack:
            return sum(1 for _ in _pages_in(stack)) > 1
    return False


def read(path: str, page: int) -> bytes:
    """Returns a page, from 0, as a file of its own. Raises `UnreadableError`."""
    with _pages(path) as pages:
        image = next(itertools.islice(pages, page, None))
        decoding.check_size(image)
        image.copy().save(buffer := io.BytesIO(), "TIFF", compression="raw")
    return buffer.getvalue()


@contextlib.contextmanager
def _pages(path: str) -> Iterator[Iterator[Any]]:
    with tf.io.gfile.GFile(path, "rb") as file, decoding.opened(SeekableFile(file)) as stack:
        yield _pages_in(stack)


def _pages_in(stack: Any) -> Iterator[Any]:
    frames: Any = ImageSequence.Iterator(stack) if stack.format == "TIFF" else ()
    kind = ExifTags.Base.NewSubfileType
    return (one for one in frames if not one.tag_v2.get(kind, 0) & _OVERVIEW_OR_MASK)
