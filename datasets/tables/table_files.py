"""The one reader of tables, as people and spreadsheets write them: lists, labels and colours."""

import csv
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.storage import files

TEXT = (".txt", ".csv", ".tsv")
JSON = (".jsonl", ".json")
SEPARATORS = "\t,;| "

# What spreadsheets, pandas and R write where a value is missing. `none` is the name of a class.
_MISSING = re.compile(r"|-|\?|NA|None|<NA>|\\N|(?i:n/a|nan|null|#n/a|#[a-z/0]+[!?])")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]\d+)?", re.ASCII)
# The separator is told from so many lines, within so many bytes.
_SAMPLE, _SAMPLE_BYTES = 50, 1 << 20
# A JSON file must be read whole to see that it is no table, and COCO's are large.
_MOST_JSON_BYTES = 64 << 20

# Whether some cells, split at a separator, are a row of the table that is sought.
Fits = Callable[[list[str], str], object]


class Row(NamedTuple):
    """The number of a row's line, and its cells without the empty ones at the end."""

    line: int
    cells: list[str]

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""


@dataclasses.dataclass(frozen=True)
class Table:
    """All the rows of a file that are neither blank nor comments, its titles and header too."""

    path: str
    separator: str
    rows: list[Row]

    def at(self, row: Row) -> str:
        """Returns the start of a message about a row."""
        return f"line {row.line} of {self.path} is {self.separator.join(row.cells)[:80]!r}"


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def read(path: str, fits: Fits, separators: str = SEPARATORS) -> Table | None:
    """Reads a file with the separator under which most of its first rows fit, if any does.

    JSON is a table if it has objects, whose keys are then the first row, or if it is one mapping.

    Raises:
        UserError: The file is no text, is too large, or has a quote that is never closed.
    """
    if path.lower().endswith(JSON):
        rows = _json_rows(path)
        return Table(path, ",", rows) if any(fits(r.cells, ",") for r in rows[:_SAMPLE]) else None
    sample = list(lines_of(path, _SAMPLE_BYTES).values())[:_SAMPLE]

    def score(separator: str) -> tuple[int, bool]:
        rows = (cells_of(line, separator) for line in sample)
        widths = [len(cells) for cells in rows if cells and fits(cells, separator)]
        return len(widths), 2 * widths.count(1) < len(widths)

    scores = {separator: score(separator) for separator in separators}
    separator = max(separators, key=scores.__getitem__)
    if not scores[separator][0]:
        return None
    return Table(path, separator, list(_rows(path, separator, fits)))


def lines_of(path: str, most_bytes: int | None = None) -> dict[int, str]:
    """Returns the lines that are neither blank nor comments, by number."""
    return {number: line for number, line in enumerate(_lines(path, most_bytes), start=1) if line}


def cells_of(line: str, separator: str) -> list[str]:
    try:
        return _trimmed(next(_reader([line], separator), []))
    except csv.Error:
        return [line]


def cell(value: Any) -> str:
    """Returns a value of JSON or Parquet as a table would hold it."""
    if isinstance(value, list | Mapping):
        return json.dumps(value, default=str)
    return "" if value is None else str(value).strip()


def _lines(path: str, most_bytes: int | None = None) -> list[str]:
    if not most_bytes and files.version(path)[1] > limits.TABLE_BYTES:
        raise UserError(
            f"{path} has more than the limit of {limits.TABLE_BYTES >> 20} MiB for a table. Keep "
            "only the columns of the files and their labels."
        )
    # Files that were joined have a byte-order mark each.
    text = files.read_text(path, most_bytes).replace("\ufeff", "").replace("\x1a", "")
    return ["" if line.isspace() or line.startswith("# ") else line for line in text.split("\n")]


def _reader(lines: Sequence[str], separator: str) -> Any:
    # A cell of run lengths can be longer than the default allows.
    csv.field_size_limit(max(csv.field_size_limit(), limits.TABLE_BYTES))
    ended = ((line.replace("\t", " ") if separator == " " else line) + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True)


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(path: str, separator: str, fits: Fits) -> Iterator[Row]:
    reader, last = _reader(lines := _lines(path), separator), 0
    try:
        for cells in reader:
            # A cell in quotes may have several lines, but none that is a row of its own.
            for line in lines[last + 1 : reader.line_num]:
                if (inner := cells_of(line, separator)) and fits(inner, separator):
                    raise csv.Error("a quote is not closed")
            if cells := _trimmed(cells):
                yield Row(last + 1, cells)
            last = reader.line_num
    except csv.Error as error:
        raise UserError(f"line {last + 1} of {path} cannot be read: {error}. Mend it.") from None


def _json_rows(path: str) -> list[Row]:
    content: Any = None
    try:
        if path.lower().endswith(".jsonl"):
            content = {number: json.loads(line) for number, line in lines_of(path).items()}
            return _object_rows(content)
        if files.version(path)[1] <= _MOST_JSON_BYTES:
            content = json.loads(files.read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as JSON: {error}. Mend it.") from None
    if isinstance(content, dict):
        pairs = enumerate(content.items(), start=1)
        return [Row(number, _trimmed([key, cell(value)])) for number, (key, value) in pairs]
    return _object_rows(dict(enumerate(content, start=1))) if isinstance(content, list) else []


def _object_rows(objects: Mapping[int, Any]) -> list[Row]:
    if not all(isinstance(one, dict) for one in objects.values()):
        return [Row(number, [cell(one)]) for number, one in objects.items()]
    keys = list(dict.fromkeys(itertools.chain.from_iterable(objects.values())))
    rows = (Row(n, _trimmed([cell(one.get(key)) for key in keys])) for n, one in objects.items())
    return [Row(0, keys), *rows]
