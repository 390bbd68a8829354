"""A table whose rows name images, and the image that each row means."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import tensorflow as tf

from slimtrain import errors
from slimtrain.datasets import listing, naming, source
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import SPLIT_IN_PATH, Names
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files, table_shape
from slimtrain.datasets.tables.columns import Column, find_column
from slimtrain.datasets.tables.image_finder import Finder
from slimtrain.datasets.tables.table_files import Row, Table
from slimtrain.errors import UserError
from slimtrain.storage import archives, files

_SAMPLE = 20


@dataclasses.dataclass(eq=False)
class ImageTable:
    """The rows of a table that are examples.

    Attributes:
        table: The file.
        split: The split in whose folder an image is sought first.
        rows: The examples.
        header: The heading of each column, or nothing.
        file_at: The column of the images, from 0.
        width: The cells in a usual row.
        columns: The other columns, from the one after that on.
        home: The folder that its names are paths from. None if each is sought, by `finder`.
        which: Tells these rows from the table's others, if it has any.
        labels_folders: Whether the file's own lines name folders, and not their images.
        joined: The files that have added a column.
    """

    table: Table
    split: str | None
    rows: Sequence[Row]
    header: Sequence[str]
    file_at: int
    width: int
    columns: Sequence[Column]
    home: str | None
    finder: Finder
    which: str = ""
    labels_folders: bool = False
    joined: Sequence[str] = ()

    @property
    def path(self) -> str:
        return self.table.path

    @property
    def stem(self) -> str:
        return listing.file_stem(self.path)

    @property
    def description(self) -> str:
        return f"the images in {self.path} {self.which}".rstrip()

    @property
    def file_column(self) -> str:
        """What a spec calls the column of the images."""
        return "".join(self.header[self.file_at : self.file_at + 1]) or str(self.file_at + 1)

    def name_in(self, row: Row) -> str:
        return row.cell(self.file_at).replace("\\", "/")

    def locate(self, row: int) -> str:
        """Returns the start of a message about one of the examples."""
        return self.table.at(self.rows[row])

    def take(self, rows: Sequence[int], which: str = "") -> Self:
        columns = [column.take(rows) for column in self.columns]
        taken = [self.rows[row] for row in rows]
        return dataclasses.replace(self, rows=taken, columns=columns, which=which)

    def where(self, conditions: Mapping[str, Names]) -> Self:
        """Returns the rows that have one of the given values in each column, without those."""
        table = self
        for name, values in conditions.items():
            column = find_column(table.columns, name)
            if not (column or name == SPLIT_IN_PATH):
                raise UserError(f"{self.path} has no column {name!r}. Check `where` in the spec.")
            cells = column.cells if column else table.splits_in_paths()
            which = f"where {column} is {values[0]}" if column else f"whose paths say {values[0]}"
            others = dataclasses.replace(
                table, columns=[c for c in table.columns if c is not column]
            )
            table = others.take([row for row, cell in enumerate(cells) if cell in values], which)
            # If the names are bare, those of another split than the first lie in another folder.
            is_beside = table.home == os.path.dirname(self.path)
            if column and not is_beside and split_names.role(os.path.basename(table.home or "")):
                table.home = None
        return table

    def splits_in_paths(self) -> list[str]:
        """Returns the split in each name, as in `train/1.jpg` and `train_1.jpg`, or ""."""
        found = []
        for row in self.rows:
            *folders, file = self.name_in(row).split("/")
            names = [*reversed(folders), *naming.words(file)[:1]]
            found.append(next(filter(split_names.is_usual, names), ""))
        return found

    def join(self, others: Iterable[str]) -> Self:
        """Adds the second column of each file whose first has the same ids as the table's first."""
        if self.file_at != 1 or len(self.columns) != 1:
            return self
        ids = [row.cells[0] for row in self.rows]
        known, columns = set(ids), dict[str, Column]()
        for path in sorted(others) if len(known) == len(ids) else ():
            other = table_files.read(path, lambda cells, _: len(cells) == 2 and cells[0] in known)
            values = {row.cells[0]: row.cell(1) for row in other.rows} if other else {}
            is_of_these = values.keys() >= known and len(values) <= len(known) + 1
            if is_of_these and not any(map(listing.is_image_name, values.values())):
                cells = [values[one] for one in ids]
                columns[path] = Column(3 + len(columns), listing.file_stem(path), cells)
        changes = {"columns": list(columns.values()), "joined": list(columns)}
        return dataclasses.replace(self, **changes) if columns else self  # type: ignore[arg-type]

    def with_tags_gathered(self) -> Self:
        """Tags that are not in quotes run on past the last column. This puts them into it."""
        widths = {len(row.cells) for row in self.rows}
        has_ticks = len(self.columns) > 1 and all(column.is_yes_or_no for column in self.columns)
        start = self.width - 1 if self.header else self.file_at + 1
        last = next((column for column in self.columns if column.number == start + 1), None)
        is_regular = (len(widths) == 1 and not self.header) or max(widths, default=0) <= start + 1
        if has_ticks or is_regular or last is None:
            return self
        separator = self.table.separator.replace("\t", "|")
        last = dataclasses.replace(last, cells=[separator.join(x.cells[start:]) for x in self.rows])
        columns = [column for column in self.columns if column.number <= start]
        return dataclasses.replace(self, columns=[*columns, last])

    def check_present(self, root: Folder) -> tuple[list[str], str | None]:
        """Returns notes on the images that are absent, and the error if many lack."""
        absent, notes, fault = root.absent(self.images), [], None
        if absent:
            count = errors.counted(len(absent), "image that is", "images that are")
            notes.append(f"{self.path} names {count} not there, such as {absent[0]}.")
        if source.are_too_many_unreadable(len(absent), len(self.rows)):
            fault = (
                f"{self.locate(self.images.index(absent[0]))}, and there is no {absent[0]}. Of "
                f"{len(self.rows):,} images, {len(absent):,} are not there. Copy them, remove "
                "their lines, or give paths that start from the table's folder."
            )
        return notes, fault

    @functools.cached_property
    def images(self) -> list[str]:
        """The path of each row's image. It is where the image would be, if it is not there.

        Raises:
            UserError: A row names no image, several, or one that it must not name.
        """
        paths = [self._image(row) for row in self.rows]
        archives.check_inside(self.path, paths)
        return paths

    def _image(self, row: Row) -> str:
        name = self.name_in(row)
        if not files.is_local(name):
            if files.is_local(self.path):
                raise UserError(f"{self.table.at(row)}. List files on this machine.")
            return name
        if self.home is not None and listing.is_image_name(name):
            return os.path.join(self.home, name)
        found = self.finder.matches(name, self.split)
        if len(found) > 1:
            raise UserError(
                f"{self.table.at(row)}, which could be any of these images. Give its path.\n"
                + errors.listing(found)
            )
        if not found and (not name or self.home is not None):
            raise UserError(
                f"{self.table.at(row)}: column {self.file_at + 1} names no image. Remove the line, "
                "or put the name in quotes."
            )
        return found[0] if found else os.path.join(os.path.dirname(self.path), name)


def read(
    path: str,
    split: str | None,
    finder: Finder,
    homes: Sequence[str] = (),
    file_column: str | None = None,
) -> ImageTable | None:
    """Reads a file if it is a table of images.

    Args:
        path: The file.
        split: Its split, if that is known.
        finder: Finds the images that are not where their names say.
        homes: The folders from which its names may be paths.
        file_column: That of the images. By default, the one whose cells name them.
    """

    @functools.cache
    def home_of(name: str) -> str | None:
        name = name.replace("\\", "/")
        if not listing.is_image_name(name) or files.is_local(path) > files.is_local(name):
            return None
        places = (
            (home, os.path.join(home, name) if files.is_local(name) else name) for home in homes
        )
        return next((home for home, place in places if tf.io.gfile.exists(place)), None)

    # From the surest sign to the weakest. The second lists all the images.
    signs: list[Callable[[str], object]] = [
        lambda cell: home_of(cell) is not None,
        finder.matches,
        listing.is_image_name,
    ]
    of_folders = None
    for names_an_image in signs:
        if table := table_files.read(path, functools.partial(table_shape.fits, names_an_image)):
            break
    else:
        table = of_folders = _with_folders_expanded(path, finder)
        if not table:
            return None
    file_at = _place_of(file_column, table) if file_column else None
    shape = table_shape.find_shape(table, names_an_image, file_at)
    (header, rows, file_at), columns = shape, shape.columns(table.separator)
    names = [row.cell(file_at) for row in rows[:_SAMPLE]]
    # Labels such as 1 and 2 are the names of some images, but they repeat.
    is_of_others = 2 * len(set(names)) <= len(names) or _lists_classes(path, columns)
    if is_of_others and not file_column and not any(map(listing.is_image_name, names)):
        return None
    found = set(map(home_of, names))
    home = next((one for one in homes if one in found), None)
    parts = rows, header, file_at, shape.width, columns
    return ImageTable(table, split, *parts, home, finder, labels_folders=bool(of_folders))


def _place_of(column: str, table: Table) -> int:
    for row in (
        row for row in table.rows[:_SAMPLE] if column in row.cells and not column.isdecimal()
    ):
        return row.cells.index(column)
    if not (column.isdecimal() and 0 < int(column) <= max(len(row.cells) for row in table.rows)):
        raise UserError(f"{table.path} has no column {column!r}. Check `file_column` in the spec.")
    return int(column) - 1


def _with_folders_expanded(path: str, finder: Finder) -> Table | None:
    """Reads a table that labels whole folders, as one with a row for each of their images."""
    table = table_files.read(path, lambda cells, _: len(cells) > 1 and finder.inside(cells[0]))
    if not table:
        return None
    rows = [
        Row(row.line, [name, *row.cells[1:]])
        for row in table.rows
        for name in finder.inside(row.cells[0]) or row.cells[:1]
    ]
    return dataclasses.replace(table, rows=rows)


def _lists_classes(path: str, columns: Sequence[Column]) -> bool:
    """The lines `0 cat` and `1 dog` are no examples, even beside 0.jpg and 1.jpg."""
    return label_file.is_named_as_one(path) and all(len(c.values) == len(c.cells) for c in columns)
