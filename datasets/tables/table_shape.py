"""Tells the parts of a table of images apart: titles, header, examples, and the files' column."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slimtrain.datasets import listing, naming
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.tables.columns import Column
from slimtrain.datasets.tables.table_files import Row, Table

_OF_FILES = naming.IMAGE | {"file", "files", "filename", "name", "names", "path", "id", "ids"}
_OF_FILES |= {"stem"}
_SAMPLE = 60

NamesAnImage = Callable[[str], object]


class Shape(NamedTuple):
    """The heading of each column or nothing, the examples, and the files' column from 0."""

    header: Sequence[str]
    rows: Sequence[Row]
    file_at: int

    @property
    def width(self) -> int:
        """The cells in a usual row."""
        return len(self.header) or _usual_width(self.rows)

    def columns(self, separator: str) -> list[Column]:
        """Returns all but the files', from the one after that on."""
        # Most rows may lack their labels.
        width = max(self.width, min(2, max(len(row.cells) for row in self.rows)))
        return [
            Column(
                at + 1,
                self.header[at] if self.header else "",
                [row.cell(at) for row in self.rows],
                separator,
            )
            for at in (*range(self.file_at + 1, width), *range(min(self.file_at, width)))
        ]


def fits(names_an_image: NamesAnImage, cells: list[str], separator: str) -> bool:
    """Whether some cells are an example."""
    return any(map(names_an_image, _with_whole_name(cells) if separator == " " else cells))


def find_shape(table: Table, names_an_image: NamesAnImage, file_at: int | None = None) -> Shape:
    """Returns the shape of a table in which some row `fits`."""
    rows, has_spaces = table.rows, table.separator == " "
    if has_spaces:
        rows = [Row(row.line, _with_whole_name(row.cells)) for row in rows]
    file_at = _file_column(rows[:_SAMPLE], names_an_image) if file_at is None else file_at
    found = next((n for n, row in enumerate(rows) if names_an_image(row.cell(file_at))), 0)
    header, first = _header(rows[:found], rows[found], file_at)
    rows = [row for row in rows[first:] if row.cells != header]
    width = _usual_width(rows[:_SAMPLE])
    # R heads every column but that of the rows' numbers.
    if 0 < file_at <= len(header) == width - 1 and _heads_files(header[file_at - 1]):
        header = ["", *header]
    # With spaces between the cells, a heading may have several words.
    if len(header) < 2 or (has_spaces and len(header) != width):
        header = []
    if has_spaces and not header and not file_at and _are_words_of_names(rows):
        rows = [Row(row.line, [row.cells[0], " ".join(row.cells[1:])]) for row in rows]
    return Shape(header, rows, file_at)


def _file_column(sample: Sequence[Row], names_an_image: NamesAnImage) -> int:
    found = {
        at: {cell for row in sample if names_an_image(cell := row.cell(at))}
        for at in range(max(len(row.cells) for row in sample))
    }

    def score(at: int) -> tuple[int, ...]:
        # Labels and row numbers may be the ids of images too, but not of as many, nor so headed.
        cells = [row.cell(at) for row in sample]
        counts_rows = any(
            cells[1:] == [str(n + k) for n in range(len(cells) - 1)] for k in range(3)
        )
        return (
            any(map(listing.is_image_name, found[at])),
            2 * len(found[at]) > max(map(len, found.values())),
            _heads_files(cells[0]),
            not counts_rows,
        )

    return max(found, key=score)


def _heads_files(cell: str) -> bool:
    return (
        naming.has(cell, _OF_FILES)
        and not re.search(r"\d", cell)
        and not listing.is_image_name(cell)
    )


def _header(above: Sequence[Row], known: Row, file_at: int) -> tuple[list[str], int]:
    """Returns the header among the rows above a `known` example, and where the examples begin.

    The first of those may name images that are not there.
    """
    names = [row.cell(file_at) for row in above]
    headers = [at for at, name in enumerate(names) if _heads_files(name)]

    def is_example(at: int) -> bool:
        if listing.is_image_name(known.cell(file_at)):
            return listing.is_image_name(names[at])
        if names[at].startswith("#") or len(above[at].cells) != len(known.cells):
            return False
        if headers:
            return at > headers[-1]
        return len(known.cells) == 1 or bool(re.search(r"\d", names[at]))

    first = next(filter(is_example, range(len(above))), len(above))
    headers = [at for at in headers if at < first and len(above[at].cells) >= len(known.cells)]
    return above[headers[-1] if headers else first - 1].cells if first else [], first


def _usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], -width))


def _with_whole_name(cells: list[str]) -> list[str]:
    """With spaces between the cells, a file's name ends at its extension."""
    end = next((n for n, cell in enumerate(cells[:-1], start=1) if listing.is_image_name(cell)), 1)
    return [" ".join(cells[:end]), *cells[end:]]


def _are_words_of_names(rows: Sequence[Row]) -> bool:
    """Whether all that follows a file is one label, as `Cessna 172` and `1 euro` are."""
    tails = {tuple(row.cells[1:]) for row in rows if len(row.cells) > 1}
    lengths, firsts = set(map(len, tails)), {tail[0] for tail in tails}
    are_numbers = all(map(table_files.is_number, firsts))
    if len(lengths) > 1:
        # In `rose blurry` beside `rose`, the second word is more likely a remark.
        return not are_numbers and not any(tail[:-1] in tails for tail in tails)
    if lengths != {2} or len(tails) < 2:
        return False
    lasts = {tail[1] for tail in tails}
    if are_numbers:
        return len(lasts) == 1 and min(lasts).isalpha()
    are_labels = lasts <= set(map(str, range(len(tails) + 1)))
    return len(firsts) == 1 or (len(firsts) == len(tails) and not are_labels)
