"""Writes CSV files, escaping text that a spreadsheet would run as a formula."""

import contextlib
import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from slimtrain.storage import files

# A spreadsheet runs a cell that begins with one of these as a formula, unless an apostrophe leads.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def writing(path: str, header: Sequence[Any]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yields a function that writes a row. The file appears once it is whole."""
    with files.replacing(path) as temporary, tf.io.gfile.GFile(temporary, "wb") as file:
        writer = csv.writer(_Utf8(file))

        def write_row(cells: Iterable[Any]) -> None:
            writer.writerow(map(_as_text, cells))

        write_row(header)
        yield write_row


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


class _Utf8:
    def __init__(self, file: tf.io.gfile.GFile) -> None:
        self._file = file

    def write(self, text: str) -> None:
        self._file.write(text.encode(errors="backslashreplace"))
