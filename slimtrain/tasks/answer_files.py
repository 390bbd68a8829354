"""The files in which `predict` leaves its answers, written without holding them."""

import contextlib
import io
import itertools
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import tensorflow as tf
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from slimtrain.storage import csv_files, files
from slimtrain.tasks import outputs
from slimtrain.tasks.answers import Answer

Sink = Callable[[Any], None]

_MARK = b"Software\0slimtrain"
_ARRAYS_START = (
    rb"PK.{28}files\.npy|.NUMPY.{4}{'descr': '<f4', 'fortran_order': False, 'shape': \(\d+, \d+\)"
)


def table(path: str) -> contextlib.AbstractContextManager[Sink]:
    """Yields what takes each answer for a file in the format of the path's suffix."""
    return _csv(path) if path.lower().endswith(".csv") else _arrays(path)


def pictures(directory: str) -> Sink:
    """Returns what takes each answer for a folder. Images in other folders may share a name."""
    taken: set[str] = set()

    def write(answer: Answer) -> None:
        stem = os.path.splitext(os.path.basename(answer.file))[0]
        stems = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        stem = next(one for one in stems if one.casefold() not in taken)
        taken.add(stem.casefold())
        for name, pixels in answer.pictures().items():
            write_png(os.path.join(directory, f"{stem}_{name}.png"), pixels)

    return write


def write_png(path: str, pixels: np.ndarray) -> None:
    """Writes a picture that is marked as ours. It takes the place of no other."""
    outputs.check_replaceable(path, lambda path: _MARK in files.peek(path, 0, 100), "folder")
    buffer, text = io.BytesIO(), PngInfo()
    text.add(b"tEXt", _MARK)
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3, pnginfo=text)
    files.write(path, buffer.getvalue())


def _check_replaceable(path: str, start: bytes) -> None:
    """An earlier output begins as this one will, and a table of labels or an array does not."""
    pattern = re.compile(start, re.DOTALL)
    is_alike = lambda path: bool(pattern.match(files.peek(path, 0, 4096)))  # noqa: E731
    outputs.check_replaceable(path, is_alike, "--output_file")


@contextlib.contextmanager
def _csv(path: str) -> Iterator[Sink]:
    """The first answer tells the columns."""
    with contextlib.ExitStack() as stack:
        writers: list[Sink] = []

        def write(answer: Answer) -> None:
            for row in answer.rows():
                if not writers:
                    own = re.escape(next(iter(row))).encode()
                    _check_replaceable(path, rb"file,(rank,label,name,|0,1,|%s[,\r])" % own)
                    writers.append(stack.enter_context(csv_files.writing(path, ["file", *row])))
                writers[0]([answer.file, *row.values()])

        yield write


@contextlib.contextmanager
def _arrays(path: str) -> Iterator[Sink]:
    """An array's header holds the number of rows, which is known only at the end."""
    names: list[str] = []
    _check_replaceable(path, _ARRAYS_START)
    with (
        files.replacing(path) as temporary,
        tempfile.TemporaryDirectory() as folder,
        open(os.path.join(folder, "rows"), "w+b") as spool,
    ):

        def write(answer: Any) -> None:
            names.append(answer.file)
            spool.write(answer.vector.astype("<f4").tobytes())

        yield write
        shape = len(names), spool.tell() // 4 // max(len(names), 1)
        whole = os.path.join(folder, "whole")
        with _array_in(whole, names, zipped=path.lower().endswith(".npz")) as array:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(array, header)
            spool.seek(0)
            shutil.copyfileobj(spool, array)
        tf.io.gfile.copy(whole, temporary)


@contextlib.contextmanager
def _array_in(path: str, names: list[str], zipped: bool) -> Iterator[IO[bytes]]:
    """Yields the stream for the features: the file itself, or a member beside `files`."""
    if not zipped:
        with open(path, "wb") as file:
            yield file
        return
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("files.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(names, str))
        with archive.open("features.npy", "w", force_zip64=True) as member:
            yield member
