"""From the columns of a table to a row of numbers for each image: its tags, or its measurements."""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from slimtrain import errors, limits
from slimtrain.datasets import class_numbers, label_columns, tables, vocabulary
from slimtrain.datasets.label_columns import Column, Kind, Labels
from slimtrain.datasets.label_file import ClassList
from slimtrain.errors import UserError

# From a split and the number of one of its rows to the start of a message about that row.
Locate = Callable[[str | None, int], str]
Chosen = Mapping[str | None, Labels]

_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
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


def choose(columns: Sequence[Column], where: str, kind: Kind, wanted: str | None) -> Labels | None:
    """Returns the columns that hold the tags or the measurements, or None if there are none.

    Args:
        columns: All but those of the files and the splits.
        where: What an error calls the table.
        kind: Which of the two is sought.
        wanted: The user's choice: headings or numbers from 1, with commas between them.

    Raises:
        UserError: Several choices are likely, or a column that is wanted is not there.
    """
    if wanted:
        names = [wanted] if wanted in (one.heading for one in columns) else wanted.split(",")
        found = (label_columns.named(columns, name.strip(), where) for name in names)
        return Labels(list({column.number: column for column in found}.values()), kind)
    filled = sorted((column for column in columns if column.values), key=lambda one: one.number)
    choices = _of_tags(filled) if kind is Kind.TAGS else [[one] for one in _of_values(filled)]
    if len(choices) > 1:
        rivals = [column for choice in choices for column in choice]
        raise label_columns.ambiguity(rivals, where, " Several take commas between them.")
    return Labels(choices[0], kind) if choices else None


def like(lead: Labels, columns: Sequence[Column]) -> Labels | None:
    """Returns the columns of another split that stand for the `lead`'s, if it has them all."""

    def partner(known: Column) -> Column | None:
        for column in columns:
            is_named = column.heading.casefold() == known.heading.casefold()
            if is_named if column.heading and known.heading else column.number == known.number:
                return column
        return None

    found = [column for column in map(partner, lead.columns) if column]
    return Labels(found, lead.kind) if len(found) == len(lead.columns) else None


def read(chosen: Chosen, locate: Locate, listed: ClassList | None, are_names: bool) -> Vectors:
    """Reads the chosen columns of all the splits alike. The first split's headings name them.

    Args:
        chosen: The columns of each split.
        locate: Tells where a row is, for an error.
        listed: The file that names the tags, if there is one.
        are_names: Takes tags that are numbers for names, even beside such a file.

    Raises:
        UserError: A cell is not of the kind that its column holds.
    """
    lead = next(iter(chosen.values()))
    names = [column.heading or f"column {column.number}" for column in lead.columns]
    if lead.kind is Kind.VALUES:
        return Vectors(names, _parsed(chosen, _number, locate, _NO_NUMBER), are_columns=True)
    if len(names) > 1 or all(own.columns[0].is_yes_or_no for own in chosen.values()):
        return Vectors(names, _ticked(chosen, locate), are_columns=True)
    return _tagged(
        {name: own.columns[0] for name, own in chosen.items()}, locate, listed, are_names
    )


def _may_be_labels(columns: Sequence[Column]) -> list[Column]:
    return [c for c in columns if not vocabulary.has(c.heading, vocabulary.NOT_A_LABEL | {"id"})]


def _of_tags(columns: Sequence[Column]) -> list[list[Column]]:
    """Returns the likely readings: all the columns of yes and no together, or one of the others."""
    ticked = [c for c in columns if all(label_columns.tick(x) in (-1, 0, 1) for x in c.values)]
    ticked = [c for c in ticked if c.heading.lower() not in ("fold", "kfold")]
    others = [column for column in _may_be_labels(columns) if column not in ticked]
    headed = [c for c in others if vocabulary.has(c.heading, vocabulary.LABEL | vocabulary.TAGS)]
    sets = [column for column in headed or others if label_columns.holds_tags(column)]
    likely = sets or headed or ([] if len(ticked) > 1 else others)
    # Beside a column that is headed as theirs, those of yes and no are about something else.
    return [[column] for column in likely] + ([ticked] if ticked and not headed else [])


def _of_values(columns: Sequence[Column]) -> list[Column]:
    # One cell that is no number is a mistake in its line, which is then named.
    numeric = [c for c in columns if 2 * sum(map(tables.is_number, c.values)) >= len(c.values)]
    likely = [column for column in _may_be_labels(numeric) if len(column.values) > 1] or numeric
    return [c for c in likely if vocabulary.has(c.heading, vocabulary.LABEL)] or likely


_NO_NUMBER = "is no plain number. Write it with no unit and no separator of thousands"
_NO_TICK = "is neither a yes nor a no. Write 1 or 0, or name other columns in --label_column"


def _number(cell: str) -> float | None:
    with contextlib.suppress(ValueError):
        if abs(value := float(cell.replace(",", "."))) <= _LARGEST:
            return value
    return None


def _parsed(
    chosen: Chosen, parse: Callable[[str], float | None], locate: Locate, fault: str
) -> dict[str | None, np.ndarray]:
    def of(split: str | None, column: Column) -> list[float | None]:
        values = {cell: parse(cell) for cell in column.values}
        # A comma is a decimal point only if some cell shows that it cannot stand for thousands.
        if all(map(_THOUSANDS.fullmatch, with_comma := [x for x in values if "," in x])):
            values |= dict.fromkeys(with_comma)
        for cell in (cell for cell, value in values.items() if value is None):
            where = locate(split, column.cells.index(cell))
            raise UserError(f"{where}: {cell!r} in {column} {fault}.")
        return [values.get(cell, math.nan) for cell in column.cells]

    dtype = np.float64 if next(iter(chosen.values())).kind is Kind.VALUES else np.float32
    return {
        split: np.stack([np.array(of(split, one), dtype) for one in own.columns], axis=1)
        for split, own in chosen.items()
    }


def _ticked(chosen: Chosen, locate: Locate) -> dict[str | None, np.ndarray]:
    columns = (column for own in chosen.values() for column in own.columns)
    used = {label_columns.tick(cell) for column in columns for cell in column.values}
    # Some write -1 for a no. Beside 0, it means that nobody knows.
    meanings: dict[float | None, float] = {1: 1, 0: 0} if 0 in used else {1: 1, -1: 0}
    rows = _parsed(chosen, lambda cell: meanings.get(label_columns.tick(cell)), locate, _NO_TICK)
    # Whoever writes only the yeses leaves the noes empty.
    for split, own in chosen.items() if used == {1} else ():
        rows[split][np.array([[not cell for cell in one.cells] for one in own.columns]).T] = 0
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
    for tag in (tag for tag in used if label_columns.is_fraction(tag) and not are_names):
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
        numbering = class_numbers.of_column(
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
        return cell in known or not tables.is_missing(cell) or not (cell or has_lists)

    return {x: list(filter(None, map(tables.cell, parts(x)))) for x in filter(is_there, cells)}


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
