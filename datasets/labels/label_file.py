"""Files that name the classes: slim's `labels.txt`, the same as a table, or a name on each line."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

import tensorflow as tf

from slimtrain import limits
from slimtrain.console import log
from slimtrain.datasets import listing, naming
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError

FILE_NAME = "labels.txt"

_OTHER_NAMES = re.compile(
    r"_?(class(es|_?names?|_?dict|_?map\w*|_?list)|categories\w*|label_?(map|names|colou?rs)\w*"
    r"|(label|cat|class)\w*(map|name|names)|id2label)\.(txt|csv|tsv|json)|.+\.names",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d{1,9}(\.0{1,2})?", re.ASCII)
_SLIMS = re.compile(r"\s*(\d{1,9})\s*:(.*)", re.ASCII)
_HEADINGS = {"label", "labels", "class", "classes", "cls", "category", "target"}
_HEADINGS |= {"id", "index", "number", "name", "names", "value", "pixel"}
_EARLIEST_YEAR = 1900

_Entry = tuple[int, str]


@dataclasses.dataclass(frozen=True)
class ClassList:
    """The name of each label.

    Attributes:
        is_numbered: If False, the labels are only the order of the lines.
        is_binding: Whether data that does not fit is at fault. Else it may be of other data.
    """

    path: str
    names: Mapping[int, str]
    is_numbered: bool = True
    is_binding: bool = False

    def in_order(self) -> list[str]:
        """Returns the names from label 0 on. A label that the file skips keeps its number."""
        return [self.names.get(n, str(n)) for n in range(max(self.names, default=-1) + 1)]

    def fitted_to(self, labels: Collection[int]) -> Self | None:
        """Returns the list numbered as some labels are, or None if it is not theirs.

        Raises:
            UserError: The labels do not show whether a binding list counts from 0 or from 1.
        """
        names = self.names
        if not (self.is_numbered or 0 in labels or naming.is_background(names[0])):
            if self.is_binding and max(labels, default=0) < len(names):
                raise UserError(
                    f"no label is 0 or {len(names)}, so the names in {self.path} could count from "
                    "0 or from 1. Write each with its label, such as 1:daisy"
                )
            names = {place + 1: name for place, name in names.items()}
        fitted = dataclasses.replace(self, names=names, is_numbered=True)
        return fitted if self.is_binding or names.keys() == set(labels) else None


def read(path: str) -> ClassList:
    """Reads a file of classes. As in slim, the name in `0:daisy` is all that follows the colon.

    Raises:
        UserError: Most lines have a label, and one has none or that of another.
    """
    is_binding = os.path.basename(path) == FILE_NAME
    lines = {} if path.lower().endswith(table_files.JSON) else table_files.lines_of(path)
    lines = {number: line for number, line in lines.items() if line.strip(' \t,;|"')}
    entries = {number: _slims_entry(line) for number, line in lines.items()}
    if not any(entries.values()):
        table = table_files.read(
            path, lambda cells, _: len(cells) > 1 and any(map(_NUMBER.fullmatch, cells))
        )
        if not (table and (entries := _numbered(table := _in_two_columns(table)))):
            return ClassList(path, dict(enumerate(_bare_names(path, lines))), False, is_binding)
        lines = {row.line: table.separator.join(row.cells) for row in table.rows}
    names: dict[int, str] = {}
    headings = _headings(lines, entries)
    for number, entry in entries.items():
        where = f"line {number} of {path}"
        if number in headings:
            log.debug("Line %d of %s is a heading.", number, path)
        elif entry is None:
            raise UserError(
                f"{where} is {lines[number][:60]!r}. Write each class as <label>:<name>, such as "
                "0:daisy"
            )
        elif entry[0] >= limits.CLASSES:
            raise UserError(
                f"{where} has the label {entry[0]}, and the limit is {limits.CLASSES:,} classes. "
                "Number them from 0."
            )
        elif names.setdefault(*entry) != entry[1]:
            raise UserError(f"{where} names label {entry[0]} again. Give each class its own.")
    return ClassList(path, names, True, is_binding)


def read_class_names(directory: str) -> list[str] | None:
    """Returns the names in a folder's `labels.txt`, if it has one."""
    path = os.path.join(directory, FILE_NAME)
    return (read(path).in_order() or None) if tf.io.gfile.exists(path) else None


def is_named_as_one(path: str) -> bool:
    name = os.path.basename(path)
    return name == FILE_NAME or bool(_OTHER_NAMES.fullmatch(name))


def candidates(folders: Iterable[Folder]) -> Iterator[str]:
    """Yields the files that are named as lists of classes are, `labels.txt` first."""
    paths = (path for folder in folders for path in folder.other_files if is_named_as_one(path))
    yield from sorted(dict.fromkeys(paths), key=lambda path: os.path.basename(path) != FILE_NAME)


def find(paths: Iterable[str]) -> ClassList | None:
    """Returns the first of some files that lists classes."""
    for path in paths:
        with contextlib.suppress(*() if os.path.basename(path) == FILE_NAME else (UserError,)):
            # Some give such a name to their list of images.
            if not _lists_images(path) and (found := read(path)).names:
                return found
    return None


def _lists_images(path: str) -> bool:
    def fits(cells: list[str], _: str) -> bool:
        return not _SLIMS.match(cells[0]) and any(map(listing.is_image_name, cells))

    return table_files.read(path, fits) is not None


def _slims_entry(line: str) -> _Entry | None:
    match = _SLIMS.fullmatch(_unquoted(line))
    return (int(match[1]), _unquoted(match[2])) if match else None


def _unquoted(text: str) -> str:
    match = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', text)
    return match[1].replace('""', '"') if match else text


def _entries(cells: Sequence[str], separator: str) -> list[_Entry | None]:
    """Returns what a row says if its label comes first, and if it comes last."""
    cells = [cell for cell in cells if cell]
    if len(cells) < 2 or (len(cells) > 2 and separator != " "):
        return [None, None]
    readings = (cells[0], cells[1:]), (cells[-1], cells[:-1])
    return [
        (int(float(n)), " ".join(name)) if _NUMBER.fullmatch(n) else None for n, name in readings
    ]


def _in_two_columns(table: table_files.Table) -> table_files.Table:
    """Keeps the labels and the names of a table that has more columns, if its header tells them."""
    first = next(at for at, row in enumerate(table.rows) if any(map(_NUMBER.fullmatch, row.cells)))
    header, row = table.rows[first - 1].cells if first else [], table.rows[first]
    headed = [at for at, cell in enumerate(header) if naming.has(cell, _HEADINGS)]
    labels = [at for at in headed if _NUMBER.fullmatch(row.cell(at))]
    names = [at for at in headed if at not in labels]
    if table.separator == " " or len(header) < 3 or not (labels and names):
        return table
    rows = (
        table_files.Row(row.line, [row.cell(labels[0]), row.cell(names[0])]) for row in table.rows
    )
    return dataclasses.replace(table, rows=list(rows))


def _numbered(table: table_files.Table) -> dict[int, _Entry | None]:
    """Returns the entry of each line, or nothing if the numbers are parts of the names."""
    both = [_entries(row.cells, table.separator) for row in table.rows]
    column = max(zip(*both, strict=True), key=lambda reading: sum(map(bool, reading)))
    entries = dict(zip((row.line for row in table.rows), column, strict=True))
    labels = [entry[0] for entry in column if entry]
    # A first line such as `2024 flowers` is no class, if those after it count from 0.
    if column[0] and 0 in labels and labels[0] > max(_EARLIEST_YEAR, len(labels)):
        entries[min(entries)] = None
    first = next((at for at, entry in enumerate(column) if entry), 0)
    if first and _is_header(table.separator.join(table.rows[first - 1].cells)):
        return entries
    if table.separator != " ":
        numbered = sum(
            len(r.cells) > 1 and any(map(_NUMBER.fullmatch, r.cells)) for r in table.rows
        )
        return entries if 2 * numbered >= len(column) else {}
    # `grade 1` and `1 euro` are names, which shows in what would be left of them.
    are_distinct = len({entry[1] for entry in column if entry}) >= 0.9 * len(labels)
    counts = 0 in labels or sorted(labels) == list(range(1, len(labels) + 1))
    return entries if 2 * len(labels) > len(column) and are_distinct and counts else {}


def _is_header(line: str) -> bool:
    return not _HEADINGS.isdisjoint(naming.words(line)[:2])


def _bare_names(path: str, lines: Mapping[int, str]) -> list[str]:
    if path.lower().endswith(table_files.JSON):
        table = table_files.read(path, lambda cells, _: len(cells) == 1)
        return [row.cells[0] for row in table.rows] if table else []
    names = [_unquoted(line.strip().strip(",;")).strip() for line in lines.values()]
    # LabelMe's list begins with the label to ignore.
    if names and (names[0] == "__ignore__" or _HEADINGS.issuperset(naming.words(names[0]) or "?")):
        return names[1:]
    return names


def _headings(lines: Mapping[int, str], entries: Mapping[int, _Entry | None]) -> list[int]:
    """Returns the lines above the classes, unless one of them may be a class that was mistyped."""
    found = {number: entry[0] for number, entry in entries.items() if entry}
    above = [number for number in lines if number < min(found, default=0)]
    is_clear = not above or 0 in found.values() or _is_header(lines[above[-1]])
    return above if is_clear else []
