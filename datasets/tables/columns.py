"""A column of a table or of some shards, and what its cells are."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence

from slimtrain import errors
from slimtrain.datasets import naming
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError

_WORDS_FOR_TICKS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_FRACTION = re.compile(r"[.,]\d*[1-9]")


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's number from 1, its heading or "", its cells, and its table's separator."""

    number: int
    heading: str
    cells: Sequence[str]
    separator: str = ","

    def __str__(self) -> str:
        if not self.number:
            return self.heading
        return f"column {self.number}" + (f" ({self.heading})" if self.heading else "")

    @functools.cached_property
    def values(self) -> list[str]:
        """The different cells that are not missing, in the order in which they first come."""
        return [cell for cell in dict.fromkeys(self.cells) if not table_files.is_missing(cell)]

    @property
    def is_yes_or_no(self) -> bool:
        return bool(self.values) and all(tick(value) in (0, 1) for value in self.values)

    @property
    def is_numeric(self) -> bool:
        return all(map(table_files.is_number, self.values))

    @property
    def has_fractions(self) -> bool:
        return self.is_numeric and any(map(is_fraction, self.values))

    def take(self, rows: Iterable[int]) -> "Column":
        return dataclasses.replace(self, cells=[self.cells[row] for row in rows])

    def name_among(self, columns: Sequence["Column"]) -> str:
        """Returns what a spec calls it: its heading, unless that would mean another."""
        is_unique = [column.heading for column in columns].count(self.heading) == 1
        return self.heading if self.heading and is_unique else str(self.number)


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    """Returns the column with a heading, or else with a number from 1."""
    exact = (column for column in columns if column.heading == name)
    loose = (c for c in columns if naming.folded(name) in (naming.folded(c.heading), str(c.number)))
    return next(exact, None) or next(loose, None)


def get_column(columns: Sequence[Column], name: str, where: str) -> Column:
    """Does the same, and raises `UserError` if there is none."""
    if column := find_column(columns, name):
        return column
    raise UserError(
        f"{where} has no labels in a column {name!r}. Set --label_column to the heading or the "
        f"number of one of these:\n{errors.listing([str(one) for one in columns], 10)}"
    )


def describe(columns: Sequence[Column]) -> str:
    first, *others = columns
    numbers = [column.number for column in columns]
    if others and numbers == list(range(first.number, numbers[-1] + 1)):
        return f"columns {first.number} to {numbers[-1]}"
    return f"columns {', '.join(map(str, numbers))}" if others else str(first)


@functools.lru_cache(maxsize=64)
def tick(cell: str) -> float | None:
    """Returns 1 for a yes and 0 for a no, however they are written."""
    if table_files.is_number(cell):
        return float(cell.replace(",", "."))
    return _WORDS_FOR_TICKS.get(cell.lower())


def ticked(columns: Sequence[Column]) -> list[list[int]]:
    """Returns for each row the places of the columns that say yes."""
    rows = zip(*(column.cells for column in columns), strict=True)
    return [[place for place, cell in enumerate(row) if tick(cell) == 1] for row in rows]


def is_fraction(cell: str) -> bool:
    return table_files.is_number(cell) and bool(_FRACTION.search(cell))


def agree(ones: Sequence[object], others: Sequence[object]) -> bool:
    """Whether two labellings sort the rows alike, into more than one class."""
    count = len(set(zip(ones, others, strict=True)))
    return 1 < count == len(set(ones)) == len(set(others))
