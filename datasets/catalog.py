"""`Catalog`: what detection and reading share of a dataset's folder."""

import dataclasses
import functools
import os
from collections.abc import Iterable

from slimtrain.datasets import listing
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import DataSpec, Names
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import image_table
from slimtrain.datasets.tables.image_finder import Finder
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.errors import UserError


class Catalog:
    """A dataset's folder, with its tables and its images by name. Each is read only once."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self._tables: dict[tuple[str, str | None], ImageTable | None] = {}

    @functools.cached_property
    def finder(self) -> Finder:
        return Finder.under(self.root)

    def find_table(
        self, path: str, split: str | None, images: str | None = None
    ) -> ImageTable | None:
        """Returns a file as a table of a split's images, or None if it names no image.

        Its names are paths from the folder `images`. Without that, they are paths from its own
        folder, from one there with its name or called `images`, or from the root.
        """
        if (path, images) not in self._tables:
            self._tables[path, images] = self._read(path, split, images)
        table = self._tables[path, images]
        if table and split_names.role(table.split) != split_names.role(split):
            return dataclasses.replace(table, split=split)
        return table

    def table(
        self,
        name: str,
        split: str | None,
        images: str | None = None,
        file_column: str | None = None,
    ) -> ImageTable:
        """Returns the table that a spec names, or raises `UserError`."""
        table = self.find_table(path := self.root.locate(name), split, images)
        if file_column and not (table and table.file_column == file_column):
            table = self._read(path, split, images, file_column)
        if not table:
            raise UserError(f"{path} names no image that is there. Give each image's name a line.")
        return table

    def class_files(self, more: Iterable[Folder] = (), but: Iterable[str] = ()) -> Names:
        """Returns the files here, above and in `more` that are named as lists of classes are."""
        paths = label_file.candidates([*self.root.lineage, *more])
        return tuple(dict.fromkeys(x for x in map(self.root.relative, paths) if x not in but))

    def class_list(self, spec: DataSpec) -> ClassList | None:
        return label_file.find(map(self.root.locate, spec.class_files))

    def _read(
        self, path: str, split: str | None, images: str | None, file_column: str | None = None
    ) -> ImageTable | None:
        if images:
            folder = self.root.open(images)
            return image_table.read(path, split, Finder.under(folder), [folder.path], file_column)
        beside = os.path.dirname(path)
        below = (os.path.join(beside, name) for name in (listing.file_stem(path), "images"))
        homes = [beside, *below, self.root.path]
        return image_table.read(path, split, self.finder, homes, file_column)
