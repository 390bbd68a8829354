"""`--group_by`: the patient, clip or site of each image, by its folder, a column or its name."""

import itertools
import os
import re
from collections.abc import Callable, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.datasets import naming
from slimtrain.datasets.labels import class_numbers
from slimtrain.datasets.source import Source
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError

FOLDER, NOTHING = "folder", "nothing"


def find(
    source: Source,
    group_by: str,
    root: str = "",
    in_tables: Callable[[Sequence[str]], Sequence[str] | None] = lambda paths: None,
) -> list[str]:
    """Returns the name of each example's group, or "" for one that is in none.

    Args:
        source: The examples.
        group_by: "folder", a column's heading or number, or a regular expression.
        root: The dataset's folder.
        in_tables: Gives that column for some image files, if a table has it.

    Raises:
        UserError: There is no such column, or an image is not in it or does not fit the pattern.
    """
    cells, loose = source.reader.column(group_by), source.reader.files()
    if cells is None and loose:
        cells = in_tables(loose)
    if cells is not None:
        return ["" if table_files.is_missing(cell) else cell for cell in cells]
    paths = [name.removeprefix(os.path.join(root, "")) for name in source.reader.image_names()]
    if group_by == FOLDER:
        return _folders(paths, source.class_names or ())
    if not re.search(r"[\\^$*+(\[{]", group_by):
        raise UserError(
            f"no column {group_by!r} goes with {source.description}. Set --group_by to a column "
            "of a table that names the images, to `folder`, or to a pattern such as '^(\\w+?)_'."
        )
    return _matches(paths, group_by, source.description)


def numbered(names: Sequence[str]) -> np.ndarray:
    """Returns a number for each name, and one of its own for each that is empty."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or n, len(numbers)) for n, name in enumerate(names)])


def _folders(paths: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Returns the first folder in each path that not all share, and that is no class or split."""
    known = set(map(class_numbers.likeness, classes))
    folders = {path.rpartition("/")[0] for path in paths}
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))

    def first(folder: str) -> str:
        names = folder.split("/")[shared:]
        names = [name for name in names if class_numbers.likeness(name) not in known] or names[1:]
        is_of_files = {name: naming.IMAGE.issuperset(naming.words(name)) for name in names}
        return next((x for x in names if not (split_names.is_usual(x) or is_of_files[x])), "")

    groups = {folder: first(folder) for folder in folders}
    return [groups[path.rpartition("/")[0]] for path in paths]


def _matches(paths: Sequence[str], pattern: str, where: str) -> list[str]:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UserError(f"--group_by is no regular expression: {error}. Mend it.") from None
    found = [search(path.rpartition("/")[2]) or search(path) for path in paths]
    if not all(found):
        raise UserError(
            f"--group_by={pattern} does not fit {errors.counted(found.count(None), 'name')} of "
            f"{where}, such as {paths[found.index(None)]!r}. Give a pattern that fits them all."
        )
    return ["/".join(one.groups("")) if one.groups() else one[0] for one in filter(None, found)]
