"""From the columns of a table to a row of numbers for each image: its tags, or its measurements."""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from slimtrain import errors, limits
from slimtrain.datasets.labels import class_numbers
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import Column, is_fraction, tick
from slimtrain.errors import UserError

# From a split and the number of one of its rows to the start of a message about that row.
Locate = Callable[[str | None, int], str]
Chosen = Mapping[str | None, Sequence[Column]]

_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
_NO_NUMBER = "is no plain number, or has two readings. Write no unit and no separator of thousands"
_NO_TICK = "is neither a yes nor a no. Write 1 or 0, or name other columns in --label_column"
_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class Vectors:
    """The name of each tag or measurement, and each split's rows of them. A missing one is NaN.

    Attributes:
        are_columns: Whether each name is a column's heading.
    """

    names: list[str]
    rows: Mapping[str | None, np.ndarray]
    are_columns: bool = False


def read(
    chosen: Chosen, locate: Locate, listed: ClassList | None, *, are_values: bool, are_names: bool
) -> Vectors:
    """Reads the chosen columns of all the splits alike. The first split's headings name them.

    Args:
        chosen: The columns of each split.
        locate: Tells where a row is, for an error.
        listed: The file that names the tags, if there is one.
        are_values: Whether they are measurements, and not tags.
        are_names: Takes tags that are numbers for names, even beside such a file.

    Raises:
        UserError: A cell is not of the kind that its column holds.
    """
    names = [one.heading or f"column {one.number}" for one in next(iter(chosen.values()))]
    if are_values:
        rows = _parsed(chosen, _number_parser(chosen), locate, _NO_NUMBER, np.float64)
        return Vectors(names, rows, are_columns=True)
    if len(names) > 1 or all(own[0].is_yes_or_no for own in chosen.values()):
        return Vectors(names, _ticked(chosen, locate), are_columns=True)
    return _tagged({name: own[0] for name, own in chosen.items()}, locate, listed, are_names)


def _number_parser(chosen: Chosen) -> Callable[[str], float | None]:
    """`1.250` and `1,250` have two readings each, so the other cells must show the decimal mark."""
    columns = [column for own in chosen.values() for column in own]
    cells = {cell for column in columns for cell in column.values}
    readings = {cell: {mark: _number(cell, mark) for mark in ".,"} for cell in cells}
    readings = {k: {m: x for m, x in own.items() if x is not None} for k, own in readings.items()}
    marks = {mark for own in readings.values() if len(own) == 1 for mark in own}
    # Spreadsheets separate the cells with semicolons where the comma is the decimal mark.
    takes_points = not marks and all(column.separator != ";" for column in columns)

    def parse(cell: str) -> float | None:
        values = readings[cell]
        if len(set(values.values())) < 2:
            return next(iter(values.values()), None)
        if len(marks) == 1:
            return values[min(marks)]
        return values["."] if takes_points and "." in cell else None

    return parse


def _number(cell: str, decimal_mark: str) -> float | None:
    thousands = "," if decimal_mark == "." else "."
    whole, mark, rest = cell.partition(decimal_mark)
    if _THOUSANDS.fullmatch(whole):
        whole = whole.replace(thousands, "")
    with contextlib.suppress(ValueError):
        if (
            thousands not in whole + rest
            and abs(x := float(whole + (mark and ".") + rest)) <= _LARGEST
        ):
            return x
    return None


def _parsed(
    chosen: Chosen, parse: Callable[[str], float | None], locate: Locate, fault: str, dtype: type
) -> dict[str | None, np.ndarray]:
    def numbers(split: str | None, column: Column) -> np.ndarray:
        values = {cell: parse(cell) for cell in column.values}
        for cell in (cell for cell, value in values.items() if value is None):
            where = locate(split, column.cells.index(cell))
            raise UserError(f"{where}: {cell!r} in {column} {fault}.")
        return np.array([values.get(cell, math.nan) for cell in column.cells], dtype)

    return {split: np.stack([numbers(split, x) for x in own], 1) for split, own in chosen.items()}


def _ticked(chosen: Chosen, locate: Locate) -> dict[str | None, np.ndarray]:
    used = {tick(cell) for own in chosen.values() for column in own for cell in column.values}
    # Some write -1 for a no. Beside 0, it means that nobody knows.
    meanings: dict[float | None, float] = {1: 1, 0: 0} if 0 in used else {1: 1, -1: 0}
    rows = _parsed(chosen, lambda cell: meanings.get(tick(cell)), locate, _NO_TICK, np.float32)
    # Whoever writes only the yeses leaves the noes empty.
    for split, own in chosen.items() if used == {1} else ():
        rows[split][np.array([[not cell for cell in one.cells] for one in own]).T] = 0
    return rows


def _tagged(
    columns: Mapping[str | None, Column], locate: Locate, listed: ClassList | None, are_names: bool
) -> Vectors:
    cells = list(dict.fromkeys(cell for column in columns.values() for cell in column.cells))
    tags = _tags_of(cells, set(listed.names.values()) if listed else ())
    written = {
        split: list(dict.fromkeys(tag for cell in column.cells for tag in tags.get(cell, ())))
        for split, column in columns.items()
    }

    def place(tag: str) -> str:
        split = next(split for split in written if tag in written[split])
        has_it = (tag in tags.get(cell, ()) for cell in columns[split].cells)
        return locate(split, next(row for row, has in enumerate(has_it) if has))

    used = [tag for own in written.values() for tag in own]
    for tag in (tag for tag in used if is_fraction(tag) and not are_names):
        raise UserError(
            f"{place(tag)}: {tag} is a measurement, and no tag. To learn it, add --targets=values. "
            "If such numbers are names, add --numbers_are_names."
        )
    lengths = set(map(len, tags.values()))
    if set(used) <= {"0", "1"} and len(lengths) == 1 and (count := lengths.pop()) > 1:
        names = listed.in_order() if listed and len(listed.names) == count else None
        names = names or list(map(str, range(count)))
        numbers = {cell: [n for n, x in enumerate(own) if x == "1"] for cell, own in tags.items()}
    else:
        numbering = class_numbers.number_labels(
            written, listed, place, are_names=are_names or not (listed and used)
        )
        names = numbering.names or list(map(str, range(numbering.count)))
        numbers = {cell: [numbering.numbers[tag] for tag in own] for cell, own in tags.items()}
    return Vectors(names, {n: _rows(one, numbers, len(names)) for n, one in columns.items()})


def _tags_of(cells: Sequence[str], known: Collection[str]) -> dict[str, list[str]]:
    """Returns the tags of each cell that is not missing. One separator holds for all of them."""
    separator = next((x for x in "|;," if any(x in cell for cell in cells)), None)
    has_lists = any(cell.startswith("[") for cell in cells)

    def parts(cell: str) -> Sequence[object]:
        if cell in known:
            return [cell]
        if not (cell.startswith("[") and cell.endswith("]")):
            return cell.split(separator)
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
        # As Python prints a list, or NumPy, which writes no commas.
        return ["".join(pair) for pair in _QUOTED.findall(cell)] or cell[1:-1].split(separator)

    def is_there(cell: str) -> bool:
        # Among lists, an image without tags has an empty one.
        return cell in known or not table_files.is_missing(cell) or not (cell or has_lists)

    return {x: list(filter(None, map(table_files.cell, parts(x)))) for x in filter(is_there, cells)}


def _rows(column: Column, numbers: Mapping[str, Sequence[int]], count: int) -> np.ndarray:
    if len(column.cells) * count > limits.TAG_CELLS:
        raise UserError(
            f"{column} has {errors.counted(count, 'different tag')} for {len(column.cells):,} "
            f"images, and the limit on their product is {limits.TAG_CELLS:,}. Check "
            "--label_column, or remove the rarest tags."
        )
    rows = np.zeros((len(column.cells), count), np.float32)
    for row, cell in zip(rows, column.cells, strict=True):
        if cell in numbers:
            row[numbers[cell]] = 1
        else:
            row[:] = math.nan
    return rows
